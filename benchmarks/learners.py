"""The other learners beside their peers, by default, through Python and the command line."""

from functools import partial

import numpy as np

from benchmarks import peers
from benchmarks.datasets import as_csv, load_frames
from benchmarks.harness import fitted, in_turn, isolated, m3mpi_cost, ours, ratio, script_cost
from m3mpi.explain import rules

PEERS = {
    "mlp": "mlp",
    "perceptron": "perceptron",
    "aq": "ripper",
    "id3": "lightgbm",
    "gzc": "nearest_neighbour",
}
TWO_CLASSES = ("breast_cancer", "adult")  # RIPPER takes no more
MANY_CLASSES = (
    "letter",
    "splice",
    "synthetic:blobs,rows=100000,columns=30,classes=5,spread=0.8,seed=7",
)


def leaves_of(load, name):
    network = ours(learner="id3").fit(*load(name)[:2]).network_
    return rules.count(network, network.learner)


def _peer(learner, name):
    """With its arguments. LightGBM gets as many leaves as ID3 kept."""
    leaves = [isolated(leaves_of, load_frames, name)] if learner == "id3" else []
    return PEERS[learner], *leaves


def _tables():
    for learner in PEERS:
        for name in TWO_CLASSES + (MANY_CLASSES if learner != "aq" else ()):
            yield learner, name, {"learner": learner, "data": name.partition(":")[0]}


def _in_python(learner, name, peer):
    rows, labels, later, truth = load_frames(name)
    makers = partial(ours, learner=learner), partial(peers.for_frames, *peer)
    seconds, predictions = in_turn(
        *(lambda make=make: fitted(make, rows, labels).predict(later) for make in makers),
        rounds=25,
        budget=1,
    )
    errors = [100 * np.mean(answers != truth) for answers in predictions]
    cells = (f"{lap:.3g} / {error:.2f}" for lap, error in zip(seconds, errors, strict=True))
    return dict(zip(("m3mpi", "peer"), cells, strict=True)) | {"gain": ratio(*seconds[::-1])}


def in_python():
    """Fit and predict on DataFrames: s / test error %."""
    for learner, name, titles in _tables():
        yield titles | isolated(_in_python, learner, name, _peer(learner, name))


def on_the_command_line():
    """Read CSV files, train, save and test, beside a script: s / test error % / peak MB."""
    for learner, name, titles in _tables():
        training, test = as_csv(name)
        cost = m3mpi_cost("train", training, "--test", test, "--learner", learner, "-o", "ours.h5")
        peer = script_cost("train_on_table", training, test, *_peer(learner, name))
        yield titles | {"m3mpi": cost, "peer": peer, "gain": ratio(peer.seconds, cost.seconds)}


CASES = [in_python, on_the_command_line]
