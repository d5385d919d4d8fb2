"""A fault campaign: load, seeded faults, calm, then a check of what the receivers got."""
