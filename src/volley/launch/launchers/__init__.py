"""One run on several hosts.

The chief learner's host runs the one supervisor. Every other role runs under an `node_agent`, which
calls at the chief's `coordinator` and takes its orders. A launcher only has to start `volley role`
in the right places.
"""
