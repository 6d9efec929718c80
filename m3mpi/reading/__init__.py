"""From a source to a dataset, with every rank reading its share."""
