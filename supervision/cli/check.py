"""`check`."""

COMMANDS = ()
