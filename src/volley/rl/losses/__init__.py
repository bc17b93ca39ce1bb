"""Losses and targets as pure functions of tensors. An agent's own ones are in its module.

Tensors are time-major, [T, B], unless a docstring says otherwise. `_tm1` is before a step and
`_t` after it. A discount carries both gamma and termination. Targets never carry a gradient, and
losses come per element, for the caller to mask and average.
"""
