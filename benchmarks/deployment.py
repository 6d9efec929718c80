"""A trained network at work: in onnxruntime, with reasons, and asked about its columns."""

import numpy as np

from benchmarks.datasets import DATA
from benchmarks.harness import SCRATCH, command, isolated, m3mpi_cost, ours, ratio, timed
from m3mpi.learners import BUILT_IN


def _bank():
    import pandas as pd

    frame = pd.read_parquet(DATA / "tables/bank.parquet").sample(frac=1, random_state=0)
    return frame.drop(columns="label"), frame.label.to_numpy()


def _exported(learner):
    import onnxruntime

    rows, labels = _bank()
    later, options = rows[-10_000:], onnxruntime.SessionOptions()
    fit, model = timed(lambda: ours(learner=learner).fit(rows[:30_000], labels[:30_000]), most=2)
    options.intra_op_num_threads, content = 1, model.to_onnx().SerializeToString()
    session = onnxruntime.InferenceSession(content, options)
    feed = {
        given.name: later[given.name].to_numpy(object if "string" in given.type else "f4")[:, None]
        for given in session.get_inputs()
    }
    seconds, (exported,) = timed(lambda: session.run(["label"], feed))
    predicting, expected = timed(lambda: model.predict(later))
    return {
        "learner": learner,
        "same labels": f"{np.mean(exported == expected):.2%}",
        "onnxruntime s": seconds,
        "predict s": predicting,
        "model MB": len(content) / 2**20,
        "fit s": fit,
        "importances s": timed(lambda: model.feature_importances_, most=1)[0],
    }


def in_onnxruntime():
    """Bank marketing: 30,000 rows train, and 10,000 others are answered."""
    return (isolated(_exported, learner) for learner in BUILT_IN)


def reasons():
    """`predict` on a million rows of bank marketing in CSV: seconds / - / peak MB."""
    rows, labels = _bank()
    rows[:5000].assign(label=labels[:5000]).to_csv(SCRATCH / "bank.csv", index=False)
    many = rows.sample(10**6, replace=True, random_state=0)
    many.assign(id=[f"{row:08}" for row in range(10**6)]).to_csv(
        SCRATCH / "million.csv", index=False
    )
    for learner in ("svm", "perceptron", "id3", "aq"):
        command("train", "bank.csv", "--learner", learner, "-o", "bank.h5")
        words = ["predict", "bank.h5", "million.csv", "-o", "answers.csv"]
        plain, both = m3mpi_cost(*words), m3mpi_cost(*words, "--explain", "--keep=id", "--keep=age")
        yield {
            "learner": learner,
            "plain": plain,
            "--explain, --keep twice": both,
            "time": ratio(both.seconds, plain.seconds),
        }


CASES = [in_onnxruntime, reasons]
