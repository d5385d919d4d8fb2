"""The store, on LMDB."""
