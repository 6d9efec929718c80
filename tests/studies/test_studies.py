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


def a_run(seconds, useful, cores=64, digest="d", wall=36):
    by_rank = [
        {"seconds": dict.fromkeys(ACTIVITIES, 0) | {"compute": u}, "peak_bytes": 2**20}
        for u in useful
    ]
    shape = {"ranks": len(useful), "cores": cores, "rows": 1, "columns": 1, "modules": 1}
    return shape | {
        "seconds": {"train": seconds},
        "wall_seconds": wall,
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
    assert metrics.largest_efficient(points_of(runs), metrics.TRAINING) == 2
    with pytest.raises(InputError, match="different digests"):
        points_of([*runs, a_run(1, [1] * 8, digest="other")])


def test_the_recommendation_is_about_the_whole_command():
    def advice(wall):
        points = points_of([a_run(1.96, [1], wall=5.8), a_run(1, [1] * 2, wall=wall)])
        assert points[1]["efficiency"] == pytest.approx(0.98)
        return points[1]["whole_efficiency"], metrics.recommended(points)["ranks"]

    assert advice(5.4) == (pytest.approx(5.8 / 10.8), 1)
    assert advice(3.2) == (pytest.approx(5.8 / 6.4), 2)


def test_whiskers_reach_the_extreme_repeats_and_legends_stand_clear_of_the_curves():
    runs = [a_run(8, [8], wall=12), *(a_run(4, [4] * 2, wall=wall) for wall in (6, 8, 12))]
    points = points_of(runs)
    modelled = {"this job": points, "an hour of such modules": points}
    for figure, ends in [
        (plots.times(points), [6, 12]),
        (plots.speedup(points, 3), [1, 2]),
        (plots.efficiency(points), [0.5, 1]),
        (plots.projection(modelled, points), [0.5, 1]),
    ]:
        figure.draw_without_rendering()
        (axes,), (legend,) = figure.axes, figure.legends
        assert axes.collections[0].get_segments()[1][:, 1] == pytest.approx(ends)
        box = legend.get_window_extent()
        assert not box.overlaps(axes.bbox) and box.x0 >= 0 and box.x1 <= figure.bbox.x1


def test_the_projection_obeys_arithmetic():
    def seconds(times, ranks):
        model = projection.Model(np.array(times), Needs(np.array(times), 1, 0))
        return projection.training_seconds(model, ranks)[0]

    assert seconds([1.0] * 10, 1) == pytest.approx(10)
    assert seconds([1.0] * 10, 4) == pytest.approx(3, abs=0.01)
    assert seconds([1.0] * 10 + [7.0], 1000) == pytest.approx(7, abs=0.01)


def test_reading_spreads_over_the_ranks_but_for_rank_0s_own_share():
    reading = projection.Phase(serial_seconds=1.0, parts=200, part_seconds=100.0, rounds=2)
    assert [reading.seconds(ranks, 0.0) for ranks in (1, 10, 1000)] == [101, 11, 2]
    assert reading._replace(serving_seconds=0.1).seconds(1000, 0.0) == 1 + 20 + 2 * 0.5
    assert reading.grown(3, 3).seconds(1, 0.0) == 303
    assert reading._replace(fixed_seconds=0.5).grown(3, 2).seconds(1, 0.0) == 202


def test_a_strong_study_ends_in_a_report_and_a_rerun_adds_only_what_is_missing():
    study = ["scale", *SOURCE, "--ranks=1,2", "--repeats=2", "-o", "study"]
    report = facts(*study)
    with open("study/scaling.csv") as file:
        rows = list(csv.DictReader(file))
    assert [row["ranks"] for row in rows] == ["1", "2"] and report["modelled"]
    assert float(rows[1]["speedup"]) == pytest.approx(
        float(rows[0]["seconds"]) / float(rows[1]["seconds"])
    )
    assert report["useful_ranks"] == facts("plan", *SOURCE)["useful_ranks"]
    assert f"{report['points'][1]['whole_efficiency']:.0%} efficient" in report["conclusions"][1]
    page = Path("study/report.html").read_text()
    assert page.count("data:image/png") == len(list(Path("study").glob("*.pdf"))) == 7
    assert "http" not in page.replace("base64", "").split("<img")[0] and "a model" in page
    raw = json.loads(Path("study/runs/ranks-2-run-0.json").read_text())
    assert (
        len(raw["module_times"]["iterations"]) == raw["modules"]
        and "MPICH" in raw["machine"]["mpi"]
    )
    assert all(rank["seconds"]["compute"] > 0 for rank in raw["by_rank"])
    batches = projection.processor_use(raw, ("train",), "parts")
    assert min(batches) > 0 and projection.processor_use(raw, ("train",), "serving")[1] == 0
    Path("study/runs/ranks-1-run-1.json").unlink()
    assert "run 1 of 1: 1 rank" in run(*study).stderr
    assert "another job" in refusal(*study, "--set=seed=5")


def test_a_weak_study_grows_rows_with_the_root_of_the_ranks_and_keeps_names_as_text():
    source = write_csv("<b>.csv", *blobs(1200))
    report = facts(
        "scale", source, SOURCE[1], "--ranks=1,4", "--weak", "--repeats=1", "-o", "study"
    )
    assert [point["rows"] for point in report["points"]] == pytest.approx([600, 1200], abs=5)
    assert "<b>" not in Path("study/report.html").read_text()
