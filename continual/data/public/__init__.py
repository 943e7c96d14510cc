"""This package reads the public data sets, and downloads them when asked."""
