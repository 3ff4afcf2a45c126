import tomllib
from fnmatch import fnmatch
from pathlib import Path

import ordain

ROOT = Path(__file__).parent.parent
CONFIG = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))


def test_a_wheel_would_hold_every_file_of_the_package():
    setup = CONFIG["tool"]["setuptools"]
    for folder in setup["package-dir"].values():
        for file in (ROOT / folder).rglob("*"):
            if file.is_file() and "__pycache__" not in file.parts:
                assert (file.parent / "__init__.py").exists(), file
                assert any(fnmatch(file.name, p) for p in ("*.py", *setup["package-data"]["*"])), file


def test_every_exported_name_exists_and_is_in_the_manual():
    manual = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in ordain.__all__ if not getattr(ordain, name) or f"`{name}" not in manual] == []


def test_the_version_is_stated_alike():
    assert ordain.__version__ == CONFIG["project"]["version"]
