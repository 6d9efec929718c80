"""Boosted trees on the logistic loss, grown leaf by leaf from histograms of integer gradients."""
