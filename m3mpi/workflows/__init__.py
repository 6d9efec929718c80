"""What both fronts do, each as a sequence of steps."""
