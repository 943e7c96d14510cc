"""This package holds the arithmetic that limits what a site discloses."""
