from pathlib import Path

import numpy as np
import pytest

from m3mpi import InputError, M3Classifier, load
from tests.support import LEARNERS, blobs, facts, refusal, succeed, write_csv

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
ROWS, LABELS = blobs(400, classes=4, spread=2)
ROWS = np.rint(ROWS.clip(-2, 2))  # every class has every value, so all share their bins
OLD = LABELS != 1  # the new class sorts between old ones
FIXED = {"svm": {"gamma": 0.1}, "gzc": {"width": 3.0}}


def modules_of(model):
    modules = model.network_.modules
    return {
        bytes(modules.words[s : s + n])
        for s, n in zip(modules.starts, modules.lengths, strict=True)
    }


@pytest.mark.parametrize("learner", LEARNERS)
def test_extending_equals_training_all_at_once_and_forgetting_undoes_it(learner):
    def trained(rows, labels):
        options = {
            "options": FIXED.get(learner),
            "method": "cluster",
            "subsets": 2,
            "scale": "none",
        }
        return M3Classifier(learner, **options).fit(rows, labels)

    model = trained(ROWS[OLD], LABELS[OLD])
    digest, before = model.digest_, modules_of(model)
    model.extend(ROWS[~OLD], LABELS[~OLD])
    assert before <= modules_of(model) and model.classes_.tolist() == [0, 1, 2, 3]
    assert (model.decision_function(ROWS) == trained(ROWS, LABELS).decision_function(ROWS)).all()
    assert model.forget(1).digest_ == digest


@pytest.fixture
def files():
    write_csv("new.csv", ROWS[~OLD], LABELS[~OLD])
    return facts("train", write_csv("old.csv", ROWS[OLD], LABELS[OLD]))


def test_the_commands_train_only_the_modules_of_equation_18(files):
    grown = facts("extend", "old.h5", "new.csv", "-o", "new.h5", ranks=2)
    assert (grown["modules"], grown["trained"], grown["reused"]) == (6, 3, 3)
    more = facts("extend", "new.h5", write_csv("more.csv", ROWS[:1] + 0.5, [2]), "-o", "more.h5")
    assert (more["modules"], more["trained"]) == (9, 3)
    assert facts("forget", "new.h5", "--class", "1", "-o", "back.h5")["digest"] == files["digest"]
    assert "no class '9'" in refusal("forget", "new.h5", "--class", "9", "-o", "x.h5")


def test_old_rows_must_be_found_unchanged(files):
    extend = ["extend", "old.h5", "new.csv", "-o", "new.h5"]
    expected = facts(*extend)["digest"]
    Path("elsewhere").mkdir()
    Path("old.csv").rename("elsewhere/old.csv")
    assert "old.csv is missing" in refusal(*extend)
    assert facts(*extend, "--old-data", "elsewhere")["digest"] == expected
    write_csv("old.csv", ROWS[OLD][1:], LABELS[OLD][1:])
    assert "has changed in its rows of the class '0'" in refusal(*extend)


def test_kept_rows_need_no_files_and_go_with_their_class():
    rows = ROWS + 0.125 * (LABELS == 2)[:, None]
    succeed(
        "train",
        write_csv("old.csv", rows[OLD], LABELS[OLD]),
        "--set",
        "data.keep_rows=true",
        "--set",
        "data.scale=none",
    )
    Path("old.csv").unlink()
    succeed("forget", "old.h5", "--class", "2", "-o", "less.h5")
    assert facts("inspect", "less.h5")["stored_rows"] == 200
    secret = rows[2].astype("f4").tobytes()
    assert secret in Path("old.h5").read_bytes() and secret not in Path("less.h5").read_bytes()
    assert load("less.h5").extend(rows[~OLD], LABELS[~OLD]).classes_.tolist() == [0, 1, 3]


def test_a_loaded_model_takes_its_old_arrays():
    model = M3Classifier().fit(ROWS[OLD], LABELS[OLD])
    model.save("n.h5")
    with pytest.raises(InputError, match="old="):
        load("n.h5").extend(ROWS[~OLD], LABELS[~OLD])
    again = load("n.h5").extend(ROWS[~OLD], LABELS[~OLD], old=(ROWS[OLD], LABELS[OLD]))
    assert again.digest_ == model.extend(ROWS[~OLD], LABELS[~OLD]).digest_


def test_one_model_for_all_classes_says_how_to_get_one_that_grows():
    with pytest.raises(InputError, match=r"decompose\.method: random"):
        M3Classifier("id3").fit(ROWS[OLD], LABELS[OLD]).extend(ROWS[~OLD], LABELS[~OLD])


@pytest.mark.parametrize("learner", ["aq", "id3"])
def test_a_new_class_may_bring_a_new_category(learner):
    model = M3Classifier(learner, method="random").fit([["a"], ["b"]] * 9, [0, 400] * 9)
    with pytest.warns(UserWarning, match="categories that the network lacks"):
        model.extend([["c"]] * 9, np.full(9, 7, np.int8))
    assert model.predict([["a"], ["b"], ["c"]]).tolist() == [0, 400, 7]
