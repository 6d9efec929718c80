import os

import pytest
from hypothesis import HealthCheck, settings

# Hundreds of processes are started, and each would otherwise compile the source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# The commands that tests start must fail on a deprecation too.
os.environ["PYTHONWARNINGS"] = ",".join(
    f"error::{kind}Warning" for kind in ("Deprecation", "PendingDeprecation", "Future")
)
pytest.register_assert_rewrite("tests.support")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
