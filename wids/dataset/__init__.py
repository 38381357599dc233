"""A global index to a decoded sample."""
