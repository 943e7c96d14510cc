"""This package reads the user's own tables, images, arrays and in-memory data."""
