"""The node: its processes, its conf, its HTTP API and its command line."""
