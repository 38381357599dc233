"""URLs to requests: HTTP, fsspec and commands, with retries and credentials."""
