"""The steps that routes are made of."""
