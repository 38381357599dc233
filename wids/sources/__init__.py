"""Gather: byte spans to bytes, from memory maps, positional reads or range requests."""
