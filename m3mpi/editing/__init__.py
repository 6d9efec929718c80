"""Changing a trained network without retraining it."""
