"""Columns about samples, as Arrow arrays. Nothing here imports torch.

`table.table_of(rows, columns)` gives the columns of all of some `Rows`, in their order.
It takes the names that `ds.table` takes, which `columns.parse_columns` reads, and keeps its work
in the cache. `types.unify` gives arrays from several places one type.
"""
