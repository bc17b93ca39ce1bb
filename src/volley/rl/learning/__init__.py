"""The learner: from batches to updates."""
