"""The runtime's actors and the pure rules they apply."""
