"""The compiled passes. They have a folder of their own, since its text names their cache."""
