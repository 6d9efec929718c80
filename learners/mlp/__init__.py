"""Three-layer back-propagation nets."""
