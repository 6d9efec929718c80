"""Labelled rows: their schema, classes, weights and summaries."""
