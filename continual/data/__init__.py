"""Readers of data sets, and the task streams cut from them."""
