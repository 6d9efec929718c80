"""ID3 decision trees over the grid."""
