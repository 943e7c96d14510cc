"""This package holds the actions of `faircfl site`, which need nothing but a site's own folder."""
