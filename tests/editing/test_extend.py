from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from m3mpi import InputError, M3Classifier, load
from tests.support import (
    LEARNERS,
    answers,
    base_table,
    blobs,
    facts,
    refusal,
    succeed,
    write_csv,
    written,
)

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
    with pytest.raises(InputError, match="with old="):
        load("n.h5").extend(ROWS[~OLD], LABELS[~OLD])
    again = load("n.h5").extend(ROWS[~OLD], LABELS[~OLD], old=(ROWS[OLD], LABELS[OLD]))
    assert again.digest_ == model.extend(ROWS[~OLD], LABELS[~OLD]).digest_


def test_one_model_for_all_classes_says_how_to_get_one_that_grows():
    with pytest.raises(InputError, match="method='random'"):
        M3Classifier("id3").fit(ROWS[OLD], LABELS[OLD]).extend(ROWS[~OLD], LABELS[~OLD])


@pytest.mark.parametrize("learner", ["aq", "id3"])
def test_a_new_class_may_bring_a_new_category(learner):
    model = M3Classifier(learner, method="random").fit([["a"], ["b"]] * 9, [0, 400] * 9)
    model.extend([["c"]] * 9, np.full(9, 7, np.int8))
    assert model.predict([["a"], ["b"], ["c"]]).tolist() == [0, 400, 7]


def frame(**columns):
    return pd.DataFrame(columns)


def words(first):
    return sparse.csr_array(np.eye(first + 2)[np.arange(20) % 2 + first])


OLD_X = [0.0, 1.0] * 10
NEW = {
    "categories": (frame(c=["red", "green"] * 10), frame(c=["blue", "pink"] * 10)),
    "a constant column": (frame(x=OLD_X, k=0.0), frame(x=0.0, k=[0.01, -0.01] * 10)),
    "an empty column": (frame(x=OLD_X, k=np.nan), frame(x=0.0, k=[5.0, -5.0] * 10)),
    "a new column": (frame(x=OLD_X), frame(x=0.0, k=["u", "v"] * 10)),
    "a new column of years": (frame(x=OLD_X), frame(x=0.0, k=[2020, 2021] * 10)),
    "a constant category": (frame(x=OLD_X, c="u"), frame(x=0.0, c=["v", "w"] * 10)),
    "a far range": (frame(x=OLD_X), frame(x=[100.0, 200.0] * 10)),
    "values between the old": (frame(x=[0.0, 9.0] * 10), frame(x=[3.0, 6.0] * 10)),
    "gaps": (frame(x=OLD_X, z=OLD_X), frame(x=[np.nan, 0] * 10, z=[0, np.nan] * 10)),
    "sparse columns": (words(0), words(200)),
}


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("difference", NEW)
def test_new_classes_are_learnt_whatever_sets_them_apart(difference, learner):
    old, new = NEW[difference]
    model = M3Classifier(learner, method="random").fit(old, ["a", "b"] * 10)
    digest, before = model.digest_, modules_of(model)
    asked = {"a new column": {"categorical": ["k"]}, "a new column of years": {"numeric": ["k"]}}
    model.set_params(**asked.get(difference, {})).extend(new, ["c", "d"] * 10).save("n.h5")
    again = load("n.h5").set_params(**asked.get(difference, {}))
    assert before <= modules_of(again) and again.predict(new).tolist() == ["c", "d"] * 10
    widened = old if difference != "sparse columns" else sparse.csr_array(old, shape=new.shape)
    assert again.predict(widened).tolist() == ["a", "b"] * 10
    assert again.forget("c").forget("d").digest_ == digest
    assert again.extend(new, ["c", "d"] * 10, old=(old, ["a", "b"] * 10)).digest_ == model.digest_


@pytest.mark.parametrize("learner", LEARNERS)
def test_new_categories_among_very_many_set_a_class_apart(learner):
    rows, codes = base_table()[0][:600, 0], np.r_[np.arange(400) % 100, 200 + np.arange(200) % 20]
    table = frame(x=rows, c=codes.astype(str))
    model = M3Classifier(learner, method="random").fit(table[:400], (rows[:400] > 0) * 1)
    assert model.extend(table[400:], [2] * 200).score(table[400:], [2] * 200) > 0.95


def test_a_forgotten_name_does_not_return_with_the_next_extension():
    model = M3Classifier(class_weight={"secret": 2}).fit([[0], [5], [9]], ["a", "b", "secret"])
    model.forget("secret").extend([[20]], ["c"]).save("n.h5")
    assert b"secret" not in Path("n.h5").read_bytes()


def test_a_source_is_known_again_in_another_order_though_it_was_sampled():
    rows = base_table()[0][:200]
    model = M3Classifier("gzc", class_weight="balanced").fit(rows, labels := (rows[:, 0] > 0.9) * 1)
    with pytest.raises(InputError, match="already has the rows"):
        model.extend(rows[::-1], labels[::-1])


def test_a_tiny_step_in_a_constant_column_sets_a_class_apart():
    rows, labels = base_table()
    model = M3Classifier().fit(np.c_[rows[:500], np.zeros(500)], labels[:500])
    new = np.c_[rows[500:], np.full(500, 0.01)]
    assert model.extend(new[:250], [2] * 250).score(new[250:], [2] * 250) == 1


@pytest.mark.parametrize("learner", ["svm", "id3"])
def test_files_extend_one_another_stage_by_stage(learner):
    job = ["--learner", learner, "--set=decompose.method=random"]
    succeed("train", written("a 1:1\nb 2:1\n" * 3, "0.svm"), *job, "-o", "0.h5")
    for stage, label in enumerate("cd", 1):
        new = written(f"{label} {stage + 2}:1\n" * 3, f"{stage}.svm")
        succeed("extend", f"{stage - 1}.h5", new, "-o", f"{stage}.h5", ranks=2)
    assert answers("2.h5", written("1:1\n2:1\n3:1\n4:1\n")) == list("abcd")


@pytest.mark.parametrize(
    "job", [[], ["--learner=id3", "--set=decompose.method=random", "--set=data.holdout=0.5"]]
)
def test_a_source_is_learnt_once_but_rows_may_repeat(job):
    succeed("train", written("x,y\n1,a\n2,a\n8,b\n9,b\n"), *job)
    succeed("extend", "t.h5", written("x,y\n20,c\n21,c\n", "new.csv"), "-o", "more.h5")
    for again in ("t.csv", "new.csv", written("y;x\nc;21\nc;20\n", "copy.csv")):
        assert "already has the rows" in refusal("extend", "more.h5", again, "-o", "n.h5")
    for other in ("x,y\n1,a\n8,b\n", "x,y\n20,c\n20,c\n", "x,y\n20.5,c\n21.5,c\n"):
        succeed("extend", "more.h5", written(other, "other.csv"), "-o", "n.h5")


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_forgotten_class_leaves_neither_its_name_nor_its_categories(learner):
    rows = frame(c=["red", "green", "onlyhere", "red", "rarely"] * 6)
    labels = ["a", "b", "secret", "secret", "other"] * 6
    options = {"class_weight": {"secret": 2}, "subsets": {"secret": 2, "a": 1, "b": 1}}
    model = M3Classifier(learner, probability=True, keep_rows=True, **options).fit(rows, labels)
    model.forget("secret").forget("other").save("n.h5")
    content = Path("n.h5").read_bytes()
    assert [word in content for word in (b"secret", b"onlyhere", b"rarely", b"red")] == [0, 0, 0, 1]
    assert load("n.h5").predict(rows[:2]).tolist() == ["a", "b"]


def test_nor_do_its_file_and_its_held_out_rows_give_it_away():
    rows = "red,a\ngreen,b\n" * 4 + "onlyhere,third\n" + "heldout,third\n"
    succeed("train", written(rows), "--set=data.header=false", "--set=data.holdout=0.6")
    succeed(
        "extend",
        "t.h5",
        written("blue,secret\n", "secret.csv"),
        "-o",
        "1.h5",
        "--set=data.header=false",
    )
    succeed("extend", "1.h5", written("pink,d\n", "d.csv"), "-o", "2.h5", "--set=data.header=false")
    succeed("forget", "2.h5", "--class=secret", "--class=third", "-o", "n.h5")
    content = Path("n.h5").read_bytes()
    assert not any(
        word in content for word in (b"secret", b"blue", b"onlyhere", b"heldout", b"third")
    )
    assert load("n.h5").predict([["red"], ["pink"]]).tolist() == ["a", "d"]
