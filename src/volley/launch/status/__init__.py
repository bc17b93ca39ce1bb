"""`volley status`."""
