"""Slurm scripts, and the commands that start ranks."""
