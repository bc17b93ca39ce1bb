"""The replay buffer: the format of its windows, an actor's `writer` and a learner's `buffer`."""
