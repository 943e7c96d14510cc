"""This package reads tables for the stored runs of formats 1 and 2, which have no schema.

Their models take each number standardised, and each category as a hashed code. New runs never do.
"""
