"""Actors and evaluators: an agent that steps environments."""
