"""This package holds what a real site keeps in its own folder: its policy, its key and its log."""
