"""The perceptron over the grid."""
