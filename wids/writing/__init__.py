"""Writing shards, and the descriptors and indexes that are published with them."""
