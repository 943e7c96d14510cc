"""This package turns a table file into samples.

`formats` reads a file into `cells`, and `header` finds the row that names them. `rows` takes out
the label and the other `roles`. `reader` then takes these steps:

1. `drafting` decides the `kinds` of the other columns, and which is the `person`'s.
2. `parsing` reads their cells, and `splits` holds some rows out.
3. `describing` adds each column's `quantiles` or categories, in `stages` that follow the periods.
4. `checking` compares a file with a schema that it had no part in.
5. `raw` makes the samples.

`keyed_splits` has the hash that `splits` uses, and a private site hashes its `private_digests`.
`held_out` reads the clients that take no part, by the layout of those that do.
`hashed` reads for the stored runs that have no schema.
"""
