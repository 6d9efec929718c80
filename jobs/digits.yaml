# The 1797 handwritten digits that scikit-learn ships (Alpaydin and Kaynak, UCI).
data:
  train: sklearn:digits   # or a file, relative to this one
  holdout: 0.25           # or name a test file with `test:`
decompose:
  method: hyperplane
  subset_size: 45         # three subsets of each digit
learner:
  name: svm
output: digits.h5
