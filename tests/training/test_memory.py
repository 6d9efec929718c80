"""`memory_mb` is kept, or the job is refused."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.support import facts, refusal, run, settings, succeed


@pytest.mark.slow
def test_plan_knows_the_peak_of_a_noisy_mixed_table_and_train_keeps_the_limit():
    random, count = np.random.default_rng(0), 150_000
    frame = pd.DataFrame(random.normal(size=(count, 4)).round(4), columns=list("abcd"))
    few, many = random.integers(5, size=count), random.integers(115, size=count)
    level = frame.a + frame.b * frame.c + few / 3 + many % 7 / 4 + random.normal(size=count)
    frame = frame.assign(
        k=np.char.add("k", few.astype(str)),
        m=np.char.add("m", many.astype(str)),
        day=np.datetime64("2020-01-01") + random.integers(1500, size=count),
        w=random.uniform(0.3, 3, count).round(2),
        y=level > 1.5,
    )
    frame.mask((random.random(count) < 0.05)[:, None] & (frame.columns == "a")).to_csv(
        "t.csv", index=False
    )
    job = ["t.csv", *settings(data__weight="w", threads=2)]
    assert "memory_mb is 290" in refusal("train", *job, "--set=memory_mb=290")
    job.append("--set=memory_mb=440")
    succeed("train", *job)  # It may compile, which takes more.
    planned = facts("plan", *job)["memory_bytes"]
    assert "only 1 thread" in run("train", *job, "--record=run.json", env={}).stderr
    peak = json.loads(Path("run.json").read_text())["timelines"][0]["peak_bytes"]
    assert peak < 440 * 2**20 and planned == pytest.approx(peak, rel=0.25)


def test_a_job_says_when_it_cannot_keep_its_ranks_busy():
    job = ["synthetic:blobs,rows=60,classes=2", "--learner=gzc"]
    assert "only about 1 of the 8 ranks" in run("plan", *job, "--ranks-per-node=8").stderr
    assert "only about 1 of the 2 ranks" in run("train", *job, ranks=2).stderr
    assert "ranks busy" not in run("plan", *job).stderr
