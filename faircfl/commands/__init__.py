"""This package has a module for each subcommand of `faircfl`, and some flags that they share.

A subcommand's module has `add_arguments(parser)`, and `main(args)`, which returns the exit status.
"""
