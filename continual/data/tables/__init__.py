"""This package turns a table file into samples.

`formats` reads a file into `cells`, and `header` finds the row that names them. `reader` then
takes the label and the other `roles` out, decides the `kinds` of the remaining columns, and turns
them into `features`.
"""
