"""Reads and checks a conf folder."""
