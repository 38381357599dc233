"""Writing, describing, checking and previewing datasets, and the `widsindex` command."""
