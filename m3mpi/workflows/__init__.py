"""The steps behind each command, which the command line and the estimator share."""
