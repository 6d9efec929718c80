"""The Python interface: a scikit-learn classifier."""
