# Binary attributes that a hyperplane separates, as in Cook and Holder's experiments.
data:
  train: synthetic:bits,rows=20000,columns=500
  test: synthetic:bits,rows=5000,columns=500,part=1
learner:
  name: perceptron
  margin: false
  epochs: 100
