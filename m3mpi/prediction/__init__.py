"""Answering a table's rows, and judging the answers."""
