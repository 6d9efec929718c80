"""Folds, fits and cross-validation, and the commands that are made of them."""
