"""Every learner beside its peers, with default settings, through Python and the command line."""

from functools import partial

from benchmarks import peers
from benchmarks.datasets import as_csv, load_frames
from benchmarks.harness import Cost, contest, isolated, m3mpi_cost, ours, ratio, script_cost
from m3mpi.explain import rules

PEERS = {
    "svm": ["libsvm", "onedal"],
    "mlp": ["mlp"],
    "perceptron": ["perceptron"],
    "aq": ["ripper"],
    "id3": ["lightgbm", "entropy_tree"],
    "gzc": ["nearest_neighbour"],
}
TWO_CLASSES = ("breast_cancer", "adult")  # RIPPER takes no more
MANY_CLASSES = ("letter", "synthetic:blobs,rows=100000,columns=30,classes=5,spread=0.8,seed=7")


def leaves_of(load, name):
    network = ours(learner="id3").fit(*load(name)[:2]).network_
    return rules.count(network, network.learner)


def _peers(learner, name):
    """Each with its arguments. LightGBM gets as many leaves as ID3 kept."""
    for peer in PEERS[learner]:
        yield (peer, isolated(leaves_of, load_frames, name)) if peer == "lightgbm" else (peer,)


def _in_python(make, name):
    found = contest(make, load_frames, name)
    return Cost(found.fit + found.predict, found.error, found.megabytes)


def _compare(own_cost, peer_cost):
    for learner in PEERS:
        for name in TWO_CLASSES + (MANY_CLASSES if learner != "aq" else ()):
            own = own_cost(learner, name)
            best, peer = min((peer_cost(peer, name), peer[0]) for peer in _peers(learner, name))
            yield {
                "learner": learner,
                "data": name.partition(":")[0],
                "m3mpi": own,
                "faster peer": peer,
                "its cost": best,
                "gain": ratio(best.seconds, own.seconds),
            }


def in_python():
    """Fit and predict on DataFrames: s / test error % / peak MB."""
    return _compare(
        lambda learner, name: _in_python(partial(ours, learner=learner), name),
        lambda peer, name: _in_python(partial(peers.for_frames, *peer), name),
    )


def on_the_command_line():
    """Read CSV files, train, save and test, beside a script: s / test error % / peak MB."""

    def own(learner, name):
        training, test = as_csv(name)
        return m3mpi_cost("train", training, "--test", test, "--learner", learner, "-o", "own.h5")

    return _compare(own, lambda peer, name: script_cost("train_on_table", *as_csv(name), *peer))


CASES = [in_python, on_the_command_line]
