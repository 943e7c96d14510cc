"""Placeholder."""

DIRECT = [0.0] * 10
TO_HIDDEN = [[0.0] * 8] * 10
FROM_HIDDEN = [0.0] * 8
