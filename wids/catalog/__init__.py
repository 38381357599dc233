"""What the user named to a list of shards, and each shard to its bytes and index."""
