"""URLs to bytes: origins, retries and the disk cache."""
