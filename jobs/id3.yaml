# A tree for the Wisconsin breast cancer data. Draw it with: m3mpi inspect id3.h5 --plot tree.png
data:
  train: sklearn:breast_cancer
  holdout: 0.3
learner:
  name: id3
