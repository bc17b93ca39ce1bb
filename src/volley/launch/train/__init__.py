"""`volley train`, and federated training from Python."""
