# The paper's 9514 nets on overlapping clusters, with options chosen on the training file alone:
#   m3mpi tune jobs/usps-clustered.yaml --try decompose.overlap=1,2 \
#     --try learner.decay=0.03,0.1,0.2 --try learner.rate=0.02,0.05
data:
  folder: ../../shared/data/usps
  train: zip.train.gz
  test: zip.test.gz
  label: 0
decompose:
  method: cluster
  subset_size: 50
  overlap: 2
learner:
  name: mlp
  hidden: 5
  rate: 0.05
  decay: 0.2
  epochs: 60
