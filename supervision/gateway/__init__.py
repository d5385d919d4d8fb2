"""The gateway processes: they serve the HTTP API, check tokens, and pass commands to the workers.

This is the only part that knows HTTP statuses: see `problems`.
"""
