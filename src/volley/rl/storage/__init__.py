"""What the learner writes to the run directory: checkpoints, logs and the saved replay buffer."""
