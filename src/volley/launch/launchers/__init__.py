"""One run on several hosts.

The chief learner's host runs the one supervisor. Every other role runs under a node agent, which
connects to the chief's coordinator. A launcher only has to start `volley role` in the right places.
"""
