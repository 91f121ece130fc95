"""The wheel's list of packages, which pyproject.toml gives explicitly."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_every_source_directory_is_listed():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    expected = {
        ".".join((package, *path.parent.relative_to(ROOT / directory).parts))
        for package, directory in settings["package-dir"].items()
        for path in (ROOT / directory).rglob("*.py")
    }
    assert set(settings["packages"]) == expected
