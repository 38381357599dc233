"""Counting and indexing remote shards that have no published index, without downloading them.

A *hint* is a file that another tool left beside a shard, with its count or its members' offsets. It
may be stale, so it is checked against the tar's own headers. *Hopping* is indexing a shard by range
requests for its headers alone.
"""
