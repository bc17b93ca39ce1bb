"""`volley bench`."""
