"""Bytes to values and back, chosen by a field's extension."""
