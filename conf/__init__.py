"""The sample conf, which `recloser init` copies."""
