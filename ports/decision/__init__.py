"""The decision application: a Finding in, at most one Prescription card out."""
