"""New shards from a dataset, one job a shard: `derive` and `export`."""
