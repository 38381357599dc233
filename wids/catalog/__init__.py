"""From what the user named (descriptors, patterns, folders, lists) to a list of shards."""
