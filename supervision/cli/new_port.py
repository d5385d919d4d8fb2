"""`new-port`."""

COMMANDS = ()
