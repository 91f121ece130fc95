"""Hashes of settings, code and files, and the package versions, which identify how a result was produced."""

import hashlib
from functools import cache
from importlib.metadata import version
from pathlib import Path

from pydantic_core import to_json

PACKAGES = (
    "higgsjet",
    "awkward",
    "coffea",
    "correctionlib",
    "fastjet",
    "hist",
    "keras",
    "numba",
    "numpy",
    "onnxruntime",
    "pyhf",
    "pythia8mc",
    "scipy",
    "tensorflow",
    "uproot",
)
"""The packages whose versions are recorded with a run."""
DIGEST_LENGTH = 16
"""The number of hexadecimal digits that `compute_digest` keeps."""


def compute_digest(*values: object) -> str:
    """Return a short hash of the JSON representation of `values`."""
    return hashlib.sha256(to_json(values)).hexdigest()[:DIGEST_LENGTH]


@cache
def compute_code_version(*patterns: str) -> str:
    """Return a hash of the package's files that match the glob `patterns`. Unlike the version, each edit changes it."""
    package_directory = Path(__file__).parent
    paths = [path for pattern in patterns for path in sorted(package_directory.glob(pattern))]
    return compute_digest([compute_checksum(path) for path in paths])


@cache
def get_package_versions() -> dict[str, str]:
    """Return the installed version of each of `PACKAGES`."""
    return {package: version(package) for package in PACKAGES}


def compute_checksum(path: Path | str) -> str:
    """Return the SHA-256 hash of a file's content, in hexadecimal."""
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
