"""`volley report`: `study` reads the runs, `comparison` has the statistics, `writing` the files."""
