"""This package reads a site's folder, in which each file is one task."""
