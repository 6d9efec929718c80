"""Dividing rows into subsets and cells, and numbering the modules between them."""
