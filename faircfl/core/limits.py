"""The data readers, the methods and the scores share this limit."""

MAX_GROUPS = 100  # the most different values that `data.group` may have
