import contextlib
from pathlib import Path

import h5py
import numpy as np
import pytest

from m3mpi import InputError, M3Classifier, load
from tests.support import LEARNERS, ROOT, blobs, refusal, succeed, write_csv

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_saved_network_is_the_same_network(learner):
    rows, labels = blobs()
    model = M3Classifier(learner, subsets=2, probability=True).fit(
        rows, np.array(["b", "é", "10"])[labels]
    )
    model.save("network.h5")
    again = load("network.h5")
    assert again.digest_ == model.digest_
    assert (again.predict(rows) == model.predict(rows)).all()
    assert (again.predict_proba(rows) == model.predict_proba(rows)).all()


# What release 0.1.0 answered for one row.
RELEASED_SCORES = {
    "svm": [1.163, -1.163, -1.185],
    "mlp": [1.252, -1.252, -1.543],
    "perceptron": [1.006, -1.286, -1.006],
    "aq": [2.0, 0.08333, 0.08333],
    "id3": [0.9683, 0.01587, 0.01587],
    "gzc": [0.754, -0.8063, -0.754],
}


@pytest.mark.parametrize("learner", LEARNERS)
def test_files_of_format_version_1_still_open_and_answer(learner):
    model = load(ROOT / "tests" / "released" / f"1-{learner}.h5")
    rows, labels = blobs(60, spread=0.3)
    assert model.score(rows, labels) == 1
    assert model.decision_function(rows)[0] == pytest.approx(RELEASED_SCORES[learner], rel=1e-3)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("learner", LEARNERS)
def test_released_files_keep_their_digest_and_can_grow(learner, version):
    path = ROOT / "tests" / "released" / f"{version}-{learner}.h5"
    model, (rows, labels) = load(path), blobs(60, spread=0.3)
    with h5py.File(path) as file:
        assert (file.attrs["version"], file.attrs["digest"].decode()) == (version, model.digest_)
    if not model.network_.plan.whole:
        model.extend(rows[:5] + 9, [7] * 5, old=(rows, labels))
        assert 7 in model.classes_
    assert model.score(rows, labels) == 1


def test_damage_anywhere_is_refused_or_harmless():
    rows, labels = blobs(40)
    model = M3Classifier().fit(rows, labels)
    model.save("network.h5")
    sound, refused = Path("network.h5").read_bytes(), 0
    for place in range(0, len(sound), 23):
        Path("bad.h5").write_bytes(
            sound[:place] + bytes([sound[place] ^ 0x55]) + sound[place + 1 :]
        )
        refused += 1
        with contextlib.suppress(InputError):
            assert (load("bad.h5").decision_function(rows) == model.decision_function(rows)).all()
            refused -= 1
    assert refused > 100
    Path("bad.h5").write_bytes(sound[:-9])
    assert "damaged" in refusal("inspect", "bad.h5")


def test_a_later_version_is_named():
    M3Classifier().fit(*blobs()).save("network.h5")
    with h5py.File("network.h5", "r+") as file:
        file.attrs["version"] = 99
    with pytest.raises(InputError, match="version 99"):
        load("network.h5")


def test_a_network_replaces_only_a_network_even_one_that_is_open():
    data = write_csv("data.csv", *blobs())
    Path("notes.h5").write_text("precious")
    Path("link.h5").symlink_to(data)
    assert "not a network" in refusal("train", data, "-o", "notes.h5")
    assert "also an input" in refusal("train", data, "-o", "link.h5")
    assert "does not exist" in refusal("train", data, "-o", "no/such.h5")
    assert Path("notes.h5").read_text() == "precious"
    succeed("train", data)
    with h5py.File("data.h5") as reader:
        before = reader.attrs["digest"]
        succeed("train", data, "--set", "learner.C=1")
        assert reader["modules/words"][()].size
    assert load("data.h5").digest_ != before.decode()
    assert "also an input" in refusal("predict", "data.h5", data, "-o", data)
    assert sorted(path.name for path in Path().iterdir()) == [
        "data.csv",
        "data.h5",
        "link.h5",
        "notes.h5",
    ]
