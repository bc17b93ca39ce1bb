"""The Reverb engine. Only `checkpoint` can be imported where Reverb is not installed."""

# Rows are compressed in chunks, and a sample unpacks every chunk that it touches.
CHUNK_ROWS = 8
