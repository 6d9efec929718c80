# One implicit module for each pair of digits, answering "unknown" where it is unsure.
data:
  train: sklearn:digits
  holdout: 0.25
learner:
  name: gzc
reject: 0.02
