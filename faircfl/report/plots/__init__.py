"""This package draws a study's figures. Its modules load Matplotlib, which is slow."""
