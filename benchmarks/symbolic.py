"""Cook and Holder's learners beside trees, perceptrons and rule learners."""

from functools import partial

from benchmarks.datasets import load, load_frames
from benchmarks.harness import command, contest, isolated, ours, ratio, timed
from benchmarks.learners import leaves_of
from benchmarks.peers import entropy_tree, lightgbm, ripper

TREES = {
    "1,000,000 x 40, 10 rules": "synthetic:rules,rows=1000000,columns=40,rules=10,noise=0.05",
    "1,000,000 x 40, 60 rules": "synthetic:rules,rows=1000000,columns=40,noise=0.05",
    "200,000 x 40, continuous": "synthetic:blobs,rows=200000,columns=40",
}
BITS = "synthetic:bits,rows=20000,columns=5000,noise=0.05"


def id3():
    """Fit s / predict s / test error % / peak MB. LightGBM gets as many leaves as ID3 kept."""
    for title, name in TREES.items():
        leaves = isolated(leaves_of, load, name)
        m3mpi, boosted, plain = (
            contest(m, load, name)
            for m in (partial(ours, learner="id3"), partial(lightgbm, leaves), entropy_tree)
        )
        gains = {
            "over LightGBM": ratio(boosted.fit, m3mpi.fit),
            "over scikit-learn": ratio(plain.fit, m3mpi.fit),
        }
        runs = [command("train", name, "--learner=id3", "-o", "tree.h5") for _ in range(2)]
        gains["command's MB"] = runs[1]["by_rank"][0]["peak_bytes"] >> 20
        yield {
            "data": title,
            "leaves": leaves,
            "m3mpi": m3mpi,
            "LightGBM": boosted,
            "scikit-learn": plain,
            **gains,
        }


def _perceptron(peer):
    from sklearn.linear_model import Perceptron

    rows, labels = load(BITS)[:2]
    rows = rows.astype("f4") if peer else rows

    def fit(epochs):
        model = (
            Perceptron(max_iter=epochs, tol=None)
            if peer
            else ours(learner="perceptron", options={"epochs": epochs})
        )
        return timed(lambda: model.fit(rows, labels))[0]

    more = 20 if peer else 200  # enough that the epochs outweigh the noise in the rest
    short, long = fit(25), fit(25 + more)
    return (long - short) / more, short


def perceptron():
    """20,000 x 5000 binary values, noisy. An epoch is what each further one adds to a fit."""
    m3mpi, peer = isolated(_perceptron, False), isolated(_perceptron, True)
    for place, what in enumerate(("one epoch", "a whole fit of 25")):
        yield {
            "work": what,
            "m3mpi s": m3mpi[place],
            "scikit-learn s": peer[place],
            "gain": ratio(peer[place], m3mpi[place]),
        }


def aq():
    """Mushroom, 70% to train: fit s / predict s / test error % / peak MB."""
    m3mpi, peer = (
        contest(make, load_frames, "mushroom") for make in (partial(ours, learner="aq"), ripper)
    )
    yield {"m3mpi": m3mpi, "wittgenstein": peer, "fit": ratio(peer.fit, m3mpi.fit)}


CASES = [id3, perceptron, aq]
