import contextlib
from pathlib import Path

import h5py
import numpy as np
import pytest

from m3mpi import InputError, M3Classifier, load
from tests.support import LEARNERS, blobs, refusal, succeed, write_csv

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
