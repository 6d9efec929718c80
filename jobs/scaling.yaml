# Seconds of work in many modules: m3mpi scale jobs/scaling.yaml --ranks 1,2 -o study
data:
  train: synthetic:blobs,rows=60000,columns=50,classes=10
decompose:
  method: random
  subset_size: 1000
learner:
  name: svm
  gamma: scale   # given, so that no time goes to choosing options
