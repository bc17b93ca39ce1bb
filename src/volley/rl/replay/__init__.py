"""The replay buffer: its `windows`, an actor's `writer`, and a learner's `buffer` and `saving`."""
