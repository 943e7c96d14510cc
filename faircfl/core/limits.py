"""Limits that the data readers and the scores share."""

MAX_GROUPS = 100
