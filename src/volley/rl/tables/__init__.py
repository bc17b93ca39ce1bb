"""Signature-checked tables.

Other packages use them for three things: a queue of unrolls (`unroll_queue`), a store of weights
and control messages (`control`), and a replay buffer (`volley.rl.replay`). Those are built on the
interface in `engine`, which `native` and `reverb` both implement.
"""
