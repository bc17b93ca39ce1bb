"""Central inference: actors only step environments, and another process chooses their actions.

Nothing here imports TensorFlow.
"""
