"""Commands that use a trained policy: `eval`, `record`, `export` and `predict`."""
