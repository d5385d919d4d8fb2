"""`backup`, `restore`, `verify` and `prune`."""

COMMANDS = ()
