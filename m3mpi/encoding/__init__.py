"""From a dataset's columns to the rows that a learner takes, and the store that holds those."""
