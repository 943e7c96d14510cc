"""This package makes Flower's SuperLink keep no site's reply, by Flower's private API.

Flower writes every message to its database, where it outlasts its deletion in the write-ahead log
and in free pages. Here the database gets only a message's envelope.
"""
