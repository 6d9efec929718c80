"""The learning algorithms. Arrays in, arrays out: nothing here knows of files or of MPI."""

BUILT_IN = {
    "svm": "learners.svm.learner:Svm",
    "mlp": "learners.mlp.learner:Mlp",
    "perceptron": "learners.perceptron.learner:Perceptron",
    "aq": "learners.aq.learner:Aq",
    "id3": "learners.id3.learner:Id3",
    "gzc": "learners.gzc.learner:Gzc",
}
