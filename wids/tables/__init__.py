"""Columns about samples, as Arrow arrays. Nothing here imports torch.

`table.table_of(rows, columns)` gives the columns of all of some `Rows`, in their order.
`table.shard_table(whole, number, columns)` gives those of one shard, and opens no other.
Both take the names that `ds.table` takes, which `columns.parse_columns` reads, and both keep
their work in the cache. `types.unify` gives arrays from several places one type.
"""
