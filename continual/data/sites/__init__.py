"""This package reads a site's folder, in which each entry, a file or a subfolder, is one task."""
