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


def make_environment(tmp_path, **variables):
    """Runs the Makefile's rule for the environment, on a path with only what the test put there."""
    for name in ("Makefile", ".python-version"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "bin").mkdir(exist_ok=True)
    if not (tmp_path / "bin/cat").exists():
        (tmp_path / "bin/cat").symlink_to(shutil.which("cat"))
    places = {"PATH": str(tmp_path / "bin"), "HOME": str(tmp_path)} | variables
    command = [shutil.which("make"), ".venv/pyvenv.cfg"]
    return subprocess.run(command, env=places, capture_output=True, text=True, timeout=120)


def other_python(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("#!/bin/sh\nexit 1\n")
    path.chmod(0o755)


def test_make_says_which_python_to_install(tmp_path):
    other_python(tmp_path / "bin/python3")
    done = make_environment(tmp_path)
    (line,) = done.stderr.splitlines()
    assert done.returncode and "Install Python 3.14" in line


def test_make_finds_pyenvs_python_and_replaces_another_versions_environment(tmp_path):
    other_python(tmp_path / "bin/python3")
    other_python(tmp_path / ".venv/bin/python")
    for name in ("pyvenv.cfg", ".installed"):
        (tmp_path / ".venv" / name).touch()
    (tmp_path / ".pyenv/versions").mkdir(parents=True)
    (tmp_path / ".pyenv/versions/3.14.2").symlink_to(sys.base_prefix)
    assert make_environment(tmp_path).returncode == 0
    assert succeed("-V", program=[".venv/bin/python"]).startswith("Python 3.14.")
    assert not (tmp_path / ".venv/.installed").exists()
    assert "up to date" in make_environment(tmp_path).stdout
