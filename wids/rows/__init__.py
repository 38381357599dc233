"""Locate: indices to byte spans, for a list of shards or a selection from it."""
