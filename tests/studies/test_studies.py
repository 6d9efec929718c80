import csv
import json
from pathlib import Path

import numpy as np
import pytest

from m3mpi import InputError
from m3mpi.learners.protocol import Needs
from m3mpi.studies import ACTIVITIES, metrics, plots, projection
from tests.support import blobs, facts, refusal, run, write_csv

SOURCE = [
    "synthetic:blobs,rows=3000,classes=4",
    "--set=decompose={method: random, subset_size: 150}",
]


def a_run(seconds, useful, cores=64, digest="d"):
    by_rank = [
        {"seconds": dict.fromkeys(ACTIVITIES, 0) | {"compute": u}, "peak_bytes": 2**20}
        for u in useful
    ]
    shape = {"ranks": len(useful), "cores": cores, "rows": 1, "columns": 1, "modules": 1}
    return shape | {
        "seconds": {"train": seconds},
        "wall_seconds": 36,
        "by_rank": by_rank,
        "digest": digest,
    }


def points_of(runs, weak=False):
    return metrics.points(metrics.by_size(runs, weak), weak)


def test_metrics_follow_their_definitions():
    # Amdahl's law with a serial tenth: 100 s on one rank is 10 + 90 / 4 on four.
    runs = [a_run(t, [100]) for t in (99, 100, 140)] + [a_run(32.5, [26, 20, 20, 12])]
    expected = {
        "speedup": 100 / 32.5,
        "efficiency": 100 / 130,
        "karp_flatt": 0.1,
        "load_balance": 19.5 / 26,
        "communication_efficiency": 0.8,
        "core_hours": 0.04,
    }
    assert {key: points_of(runs)[1][key] for key in expected} == pytest.approx(expected)
    weak = points_of([a_run(10, [1] * 2), a_run(12.5, [1] * 8, digest="e")], weak=True)[1]
    assert (weak["efficiency"], weak["speedup"]) == pytest.approx((0.8, 6.4))


def test_the_interval_is_that_of_the_sign_test():
    assert metrics.median_interval([1, 2, 3, 4, 5]) == (None, None)
    assert metrics.median_interval(list(range(1, 7))) == (1, 6)
    assert metrics.median_interval(list(range(1, 21))) == (6, 15)


def test_conclusions_leave_out_oversubscribed_points_and_refuse_differing_digests():
    runs = [a_run(8, [8]), a_run(4.5, [4] * 2), a_run(2, [2] * 4, cores=2)]
    assert metrics.largest_efficient(points_of(runs)) == 2
    with pytest.raises(InputError, match="different digests"):
        points_of([*runs, a_run(1, [1] * 8, digest="other")])


def test_the_efficiency_plot_names_its_lines_as_the_tables_do():
    (point,) = points = points_of([a_run(10, [6, 2])])
    lines = plots.efficiency(points).axes[0].get_legend_handles_labels()
    drawn = {label: line.get_ydata()[0] for line, label in zip(*lines, strict=True)}
    assert len(drawn) == 3 and drawn == {label: point[label.replace(" ", "_")] for label in drawn}


def test_the_projection_obeys_arithmetic():
    def seconds(times, ranks):
        model = projection.Model(np.array(times), Needs(np.array(times), 1, 0), *[0.0] * 6)
        return projection.training_seconds(model, ranks)[0]

    assert seconds([1.0] * 10, 1) == pytest.approx(10)
    assert seconds([1.0] * 10, 4) == pytest.approx(3, abs=0.01)
    assert seconds([1.0] * 10 + [7.0], 1000) == pytest.approx(7, abs=0.01)


def test_reading_spreads_over_the_ranks_but_for_rank_0s_own_share():
    reading = projection.Phase(serial_seconds=1.0, parts=200, part_seconds=100.0, passes=2)
    assert [reading.seconds(ranks, 0.0) for ranks in (1, 10, 1000)] == [101, 11, 2]
    assert reading.seconds(1000, dispatch_seconds=0.1) == 21
    assert reading.grown(3).seconds(1, 0.0) == 303


def test_a_strong_study_ends_in_a_report_and_a_rerun_adds_only_what_is_missing():
    study = ["scale", *SOURCE, "--ranks=1,2", "--repeats=2", "-o", "study"]
    found = facts(*study)
    with open("study/scaling.csv") as file:
        rows = list(csv.DictReader(file))
    assert [row["ranks"] for row in rows] == ["1", "2"] and found["modelled"]
    assert float(rows[1]["speedup"]) == pytest.approx(
        float(rows[0]["seconds"]) / float(rows[1]["seconds"])
    )
    page = Path("study/report.html").read_text()
    assert page.count("data:image/png") == len(list(Path("study").glob("*.pdf"))) == 7
    assert "http" not in page.replace("base64", "").split("<img")[0] and "a model" in page
    raw = json.loads(Path("study/runs/ranks-2-run-0.json").read_text())
    assert (
        len(raw["module_times"]["iterations"]) == raw["modules"]
        and "MPICH" in raw["machine"]["mpi"]
    )
    assert all(rank["seconds"]["compute"] > 0 for rank in raw["by_rank"])
    Path("study/runs/ranks-1-run-1.json").unlink()
    assert "run 1 of 1: 1 rank" in run(*study).stderr
    assert "another job" in refusal(*study, "--set=seed=5")


def test_a_weak_study_grows_rows_with_the_root_of_the_ranks_and_keeps_names_as_text():
    source = write_csv("<b>.csv", *blobs(1200))
    found = facts("scale", source, SOURCE[1], "--ranks=1,4", "--weak", "--repeats=1", "-o", "study")
    assert [point["rows"] for point in found["points"]] == pytest.approx([600, 1200], abs=5)
    assert "<b>" not in Path("study/report.html").read_text()
