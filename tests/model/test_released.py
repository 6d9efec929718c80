"""Files that earlier releases wrote. `answers.json` has what those answered for the first rows."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest

from m3mpi import InputError, load
from tests.released import tables
from tests.support import ROOT, blobs, run

FOLDER = ROOT / "tests" / "released"
ANSWERS = json.loads((FOLDER / "answers.json").read_text())
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def table_of(name):
    return (
        tables.mixed()
        if "mixed" in name
        else tables.thin()
        if "sparse" in name
        else blobs(60, spread=0.3)
    )


def test_every_released_file_has_its_answers():
    assert {path.stem for path in FOLDER.glob("*.h5")} == set(ANSWERS)


@pytest.mark.parametrize("name", ANSWERS)
def test_it_answers_as_it_did_also_once_saved_again(name):
    rows, model = table_of(name)[0], load(FOLDER / f"{name}.h5")
    with h5py.File(FOLDER / f"{name}.h5") as file:
        assert file.attrs["version"] == int(name[0])
        digest = file.attrs["digest"].decode()
    model.save("again.h5")
    for loaded in (model, load("again.h5")):
        assert loaded.digest_ == digest
        scores = loaded.decision_function(rows)
        np.testing.assert_allclose(scores[:4], ANSWERS[name]["scores"], rtol=1e-3, atol=1e-5)
        assert (loaded.predict(rows) == loaded.classes_[scores.argmax(axis=1)]).all()
        if "probabilities" in ANSWERS[name]:
            expected = ANSWERS[name]["probabilities"]
            np.testing.assert_allclose(loaded.predict_proba(rows)[:4], expected, atol=1e-4)


@pytest.mark.parametrize("name", ANSWERS)
def test_it_can_grow_and_forget_again_unless_it_is_one_model(name):
    (rows, labels), model = table_of(name), load(FOLDER / f"{name}.h5")
    new, label = (rows[:30].assign(code="new"), "d") if "mixed" in name else (rows[:30] * -9, 7)
    digest = model.digest_
    if model.network_.plan.whole:
        with pytest.raises(InputError, match="one model for all"):
            model.extend(new, [label] * 30, old=(rows, labels))
        assert model.digest_ == digest
        return
    model.extend(new, [label] * 30, old=(rows, labels))
    assert model.score(new, [label] * 30) > 0.8
    assert model.forget(label).digest_ == digest


def test_forgetting_needs_its_rows_to_know_a_classes_own_categories():
    assert b"only" in (FOLDER / "2-mixed-aq.h5").read_bytes()
    load(FOLDER / "2-mixed-aq.h5").forget("c").save("kept.h5")
    assert b"only" not in Path("kept.h5").read_bytes()
    done = run("forget", FOLDER / "2-mixed-svm.h5", "--class=c", "-o", "n.h5")
    assert done.returncode == 0 and "keeps the names" in done.stderr
