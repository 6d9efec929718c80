"""`tune` and `validate` as whole commands, on one rank and on two."""

import statistics
import time

from benchmarks.harness import PLAIN_SVM, command

_SOURCE = "synthetic:blobs,rows=20000,columns=30,spread=3"
_TRIES = "--try=learner.C=0.3,1,3", "--try=learner.gamma_factor=0.5,1"
JOBS = {
    "tune, 30 fits": ["tune", _SOURCE, *PLAIN_SVM, *_TRIES, "-o", "best.yaml"],
    "validate, 6 folds": ["validate", _SOURCE, *PLAIN_SVM, "--folds=6"],
}


def _seconds(words, ranks):
    began = time.perf_counter()
    command(*words, "--set=threads=1", ranks=ranks)
    return time.perf_counter() - began


def validation_on_two_ranks(repeats=2):
    """The mean of two runs, after one that compiles."""
    for title, words in JOBS.items():
        _seconds([word.replace("rows=20000", "rows=3000") for word in words], 1)
        pairs = [(_seconds(words, 1), _seconds(words, 2)) for _ in range(repeats)]
        alone, paired = map(statistics.mean, zip(*pairs, strict=True))
        yield {"job": title, "1 rank s": alone, "2 ranks s": paired, "speed-up": alone / paired}


CASES = [validation_on_two_ranks]
