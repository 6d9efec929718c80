# The 24 modules of the paper's Figure 3, on Statlog's DNA data.
data:
  folder: ../../shared/data/numeric
  train: dna.scale
  test: dna.scale.t
decompose:
  method: random
  subsets: {1: 2, 2: 2, 3: 5}
learner:
  name: mlp
