"""Two pretend hosts with a slow, lossy link. `make faults` has the long campaign."""

from pathlib import Path

import pytest

from tests.cluster import faults, hosts
from tests.support import facts, succeed


@pytest.fixture
def cluster():
    with hosts.running() as running:
        running.link(delay=0.001, loss=0.002)
        yield running


@pytest.mark.parametrize("mpi", faults.LIBRARIES)
@pytest.mark.slow
def test_a_job_ends_when_a_link_is_cut_and_resumes_to_the_digest_of_one_process(mpi):
    assert "has been silent" in faults.meet("a cut link", mpi)[1]


@pytest.mark.slow
def test_without_a_shared_folder_the_doctor_says_so_and_the_answers_are_the_same(cluster):
    Path("private").mkdir()
    cluster.hide("private")
    way, source = cluster.launch(timeout=60), "synthetic:blobs,rows=2000,classes=4"
    site = facts("doctor", "-o", "private", **way)
    assert [node["host"] for node in site["nodes"]] == cluster.names
    assert not site["output"]["shared"] and not site["cache"]["shared"]
    assert site["latency_seconds"] > 0.001 and len(site["problems"]) >= 3
    job = "train", source, "--learner=id3", "--set=decompose.subsets=3"
    assert (
        facts(*job, "-o", "private/n.h5", **way)["digest"]
        == facts(*job, "-o", "alone.h5")["digest"]
    )
    assert succeed("predict", "private/n.h5", source, **way) == succeed(
        "predict", "alone.h5", source
    )
