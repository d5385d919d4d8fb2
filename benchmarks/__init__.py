"""Measurements. Each module with a `measure()` is one suite; `python -m benchmarks --help` lists them."""
