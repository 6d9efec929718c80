"""What all compiled code shares: the compiler's set-up, vectors, block products and the grid."""
