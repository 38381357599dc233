"""`Loader`: batches read ahead on threads."""
