"""Run directories and sweep folders, as the commands see them."""
