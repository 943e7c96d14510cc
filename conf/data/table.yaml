# Your own table. See docs/data.md.
_target_: continual.data.table.Table
