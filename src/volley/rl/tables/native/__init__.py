"""The native engine: tables in the learner's process, which actors reach through ZeroMQ."""
