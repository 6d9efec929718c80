# Rules for scikit-learn's wine data. Read them with: m3mpi inspect aq.h5 --rules
data:
  train: sklearn:wine
  holdout: 0.3
learner:
  name: aq
