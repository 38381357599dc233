"""Decode and assemble: columns of bytes to samples or batches, under `on_error`."""
