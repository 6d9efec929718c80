# Lu, Ichikawa and Hosoe's experiment: 9514 nets of five hidden units, on random subsets.
# For a copy of the data elsewhere: --set data.folder=FOLDER
data:
  folder: ../../shared/data/usps
  train: zip.train.gz
  test: zip.test.gz
  label: 0
decompose:
  method: random
  subset_size: 50
learner:
  name: mlp
  hidden: 5
