"""Ranks, teams and checkpoints. Only this package imports mpi4py, and only under MPI."""
