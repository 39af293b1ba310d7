"""Standing between a client and its model: what is new in a history, and what may come back.

An adapter reads a request into `Entry` values, runs `receive_request` and then an `Answer`, and
does that answer's tasks.
"""
