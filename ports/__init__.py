"""What the runtime reaches the world through."""
