"""The decomposition, the network and its file."""
