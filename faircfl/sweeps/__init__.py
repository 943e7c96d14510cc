"""This package plans and launches many runs at once, for sweeps and for tuning.

`planning` turns overrides into runs, `launching` hands them to a launcher, and each ends up in
`job`. `sweep` does all that and writes the report, and `tuning` is two sweeps in a row.
"""
