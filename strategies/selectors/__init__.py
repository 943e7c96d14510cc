"""A selector picks the clients that train next, and gives a reason for each."""
