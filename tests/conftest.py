import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

ROOT = Path(__file__).parent.parent

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.explicit, Phase.generate],  # most cases are grown from a seed, which does not shrink
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def outside_cases():
    """The folder of other projects' test data, which this repository does not carry."""
    folder = Path(os.environ.get("ORDAIN_CASES", ROOT.parent / "shared" / "cases"))
    if not folder.is_dir():
        pytest.skip("other projects' test data is absent; ORDAIN_CASES names its folder")
    return folder


@pytest.fixture(scope="session")
def tool():
    """The path of the first of some programs that is installed. CI lets no test skip for want of one."""

    def find(*names):
        if path := next(filter(None, map(shutil.which, names)), None):
            return path
        (pytest.fail if os.environ.get("ORDAIN_REQUIRE_TOOLS") else pytest.skip)(f"{names[0]} is not on PATH")

    return find


@pytest.fixture
def run(tmp_path):
    """Runs the command line in a scratch folder, and fails on a traceback."""

    def command(*args, env=None):
        done = subprocess.run(
            [sys.executable, "-m", "ordain", *map(str, args)],
            cwd=tmp_path,
            env={**os.environ, **(env or {})},
            capture_output=True,
            encoding="utf-8",
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return command


@pytest.fixture(autouse=True)
def _private_cache(tmp_path, monkeypatch):
    """Keeps every test out of the user's own plan repository."""
    monkeypatch.setenv("ORDAIN_CACHE", str(tmp_path / "cache"))
