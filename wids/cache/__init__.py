"""Files on disk: downloaded and unpacked shards and indexes, filled and evicted."""
