# The paper's 9514 nets, on clusters of similar digits in place of random subsets.
# The options were chosen by cross-validation on the training file alone.
data:
  folder: ../../shared/data/usps
  train: zip.train.gz
  test: zip.test.gz
  label: 0
  scale: length
decompose:
  method: cluster
  subset_size: 50
learner:
  name: mlp
  hidden: 5
  ridge: 0.07
