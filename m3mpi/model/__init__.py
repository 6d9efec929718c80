"""A trained network: its modules, the units that join them, and its file."""
