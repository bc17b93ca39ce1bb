"""What each process of a run does: learner, actor, evaluator or TensorBoard."""
