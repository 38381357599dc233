"""Counting and indexing remote shards that nobody prepared, without downloading them."""
