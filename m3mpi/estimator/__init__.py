"""The Python front: a scikit-learn classifier."""
