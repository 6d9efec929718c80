"""The learning algorithms. Arrays in, arrays out: nothing here knows of files or of MPI."""

BUILT_IN = {
    "svm": "m3mpi.learners.svm.learner:Svm",
    "mlp": "m3mpi.learners.mlp.learner:Mlp",
    "perceptron": "m3mpi.learners.perceptron.learner:Perceptron",
    "aq": "m3mpi.learners.aq.learner:Aq",
    "id3": "m3mpi.learners.id3.learner:Id3",
    "boost": "m3mpi.learners.boost.learner:Boost",
    "gzc": "m3mpi.learners.gzc.learner:Gzc",
}
