"""m3mpi beside its peers. docs/performance.md holds the current figures and their method."""
