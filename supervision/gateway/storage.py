"""The endpoints that look after the store."""
