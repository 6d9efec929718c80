"""Gaussian zero-crossing modules."""
