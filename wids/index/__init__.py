"""Members to samples: the grouping rules and the stored index."""
