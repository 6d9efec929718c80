"""The package as users install it, away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, facts, succeed, unavailable

PARTS = ("m3mpi", "learners", "jobs", "slurm", "setup.cfg", "pyproject.toml", "README.md")


def call(*words, **options):
    subprocess.run(list(map(str, words)), check=True, capture_output=True, timeout=300, **options)


def copied(folder):
    folder.mkdir()
    call("cp", "-R", *(ROOT / part for part in PARTS), folder)
    return folder


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_runs_the_job_that_init_wrote(origin, tmp_path):
    source, pip = copied(tmp_path / "source"), [sys.executable, "-m", "pip"]
    if origin == "wheel":
        call(*pip, "wheel", "--no-deps", source)
        (package,) = Path().glob("*.whl")
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        for words in (["init"], ["add", "."], [*identity, "commit", "-m", "copy"]):
            call("git", *words, cwd=source)
        package = f"git+{source.as_uri()}"
    call(*pip, "install", "--no-deps", "--target=site", package)
    shutil.rmtree(source)
    installed = {
        "program": [str(tmp_path / "site/bin/m3mpi")],
        "env": {"PYTHONPATH": str(tmp_path / "site")},
    }
    where = "from m3mpi.io.files import shipped; print(shipped('jobs'))"
    assert str(tmp_path) in succeed("-c", where, program=[sys.executable], env=installed["env"])
    succeed("init", **installed)
    assert facts("train", "digits.yaml", ranks=2, **installed)["test_error"] < 0.03
    assert (tmp_path / "site/m3mpi/studies/report.html").exists()


def test_a_users_own_learners_module_does_not_hide_ours():
    Path("learners.py").write_text("raise SystemExit('this is not the package')")
    fit = "import m3mpi; print(m3mpi.M3Classifier('gzc').fit([[0], [1]], [0, 1]).n_modules_)"
    assert succeed("-c", fit, program=[sys.executable]) == "1\n"


DRAW = "from m3mpi.learners.aq.stars import _name; print(_name(1, 2, 3))"


def test_an_upgrade_never_runs_a_stale_kernel(tmp_path):
    site = copied(tmp_path / "site")
    python = {
        "program": [sys.executable, "-c"],
        "env": {"PYTHONPATH": str(site), "NUMBA_CACHE_DIR": "cache"},
    }
    before = succeed(DRAW, **python)
    callee = site / "learners/core/system.py"
    # The length changes too, or Python would trust its bytecode of the same second.
    callee.write_text(callee.read_text().replace("0x9E3779B97F4A7C15", "0x9E779B97F4A7C15"))
    assert succeed(DRAW, **python) != before


def test_a_read_only_install_and_home(tmp_path):
    spaces = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*spaces, "true"], check=False).returncode:
        unavailable("a read-only folder needs a mount namespace")
    site = copied(tmp_path / "site")
    os.mkdir("scratch")
    freeze = 'mount --bind -o ro "$HOME" "$HOME" && exec "$@"'
    places = {
        "HOME": site,
        "XDG_CACHE_HOME": "",
        "NUMBA_CACHE_DIR": "",
        "PYTHONPATH": site,
        "TMPDIR": tmp_path / "scratch",
    }
    program = [*spaces, "sh", "-c", freeze, "sh", sys.executable, "-m", "m3mpi"]
    environment = {key: str(value) for key, value in places.items()}
    assert facts(
        "train", "synthetic:blobs,rows=50", "--learner=gzc", program=program, env=environment
    )["modules"]
    assert any(Path("scratch").glob("m3mpi-*/**/*.nbc"))
