"""`tokens`."""

COMMANDS = ()
