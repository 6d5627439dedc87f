"""Prepares large requests in the serving pool: hand_over.py is the server's side, and worker.py an
actor's."""
