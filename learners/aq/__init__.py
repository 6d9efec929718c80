"""AQ rule learning over the grid."""
