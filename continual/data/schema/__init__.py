"""This package says what a table's columns are, and how they become a model's inputs.

A `statement.Schema` is what users read and share. A run adds a `layout.Layout`, which fixes each
column's place among the inputs, so that the schema can grow without moving any of them.
"""
