"""The source files and libraries that a module of this package imports, directly or not."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

import higgsjet
from higgsjet import lazy_imports
from higgsjet.fingerprint import compute_checksum, compute_digest, get_package_versions

PACKAGE_ROOT = Path(higgsjet.__file__).parent
IGNORED_MODULES = (
    # A task gets its settings as values, so the code that resolves them needs no hash.
    "higgsjet.config",
    # No result depends on where a task runs, on how it is cached, or on what it prints.
    "higgsjet.errors",
    "higgsjet.lazy_imports",
    "higgsjet.pipeline.cache_key",
    "higgsjet.pipeline.file_index",
    "higgsjet.pipeline.store",
    "higgsjet.pipeline.task",
    "higgsjet.processors.execution",
    "higgsjet.progress",
    # These hold only records, and a stored record is validated when it is loaded.
    "higgsjet.results",
    "higgsjet.search_results",
)
IMPLICIT_LIBRARIES = {"keras": ["tensorflow"]}
REPORT_PACKAGE = "higgsjet.report"
"""Figures are looked up by name and pages are templates, so a dependency on any of its modules is one on all files."""
# `ast.parse` of the whole package would add a third of a second to every run.
IMPORT_STATEMENT = re.compile(r"^ *(?:from ([\w.]+) import (\([^)]*\)|.*)|import ([\w.]+))", re.MULTILINE)


@cache
def _find_source_file(module_name: str) -> Path | None:
    """Return the file of a module of this package, or None for any other name."""
    package_name, *parts = module_name.split(".")
    if package_name != "higgsjet":
        return None
    stem = os.sep.join([str(PACKAGE_ROOT), *parts])  # noqa: PTH118, because this runs for every imported name
    candidates = filter(os.path.isfile, [f"{stem}.py", f"{stem}/__init__.py"])
    return next(map(Path, candidates), None)


def _iter_imported_names(source: str) -> Iterator[str]:
    for from_module, names, plain_module in IMPORT_STATEMENT.findall(source):
        if plain_module or not from_module.startswith("higgsjet"):
            yield plain_module or from_module
            continue
        is_package = getattr(_find_source_file(from_module), "name", None) == "__init__.py"
        for name in re.findall(r"(\w+)(?: as \w+)?", re.sub("#.*", "", names)):
            if from_module == lazy_imports.__name__:
                yield getattr(lazy_imports, name).__name__
            submodule_name = f"{from_module}.{name}"
            yield submodule_name if is_package and _find_source_file(submodule_name) else from_module


@cache
def list_imports(module_name: str) -> frozenset[str]:
    """Return the modules that `module_name` imports at any point, also inside its functions."""
    path = _find_source_file(module_name)
    return frozenset(_iter_imported_names(path.read_text(encoding="utf-8")) if path else ())


@cache
def _list_report_modules() -> list[str]:
    return [f"{REPORT_PACKAGE}.{path.stem}" for path in PACKAGE_ROOT.glob("report/*.py")]


def find_dependencies(module_names: Iterable[str]) -> set[str]:
    """Return `module_names` and all modules that they import, without `IGNORED_MODULES`."""
    ignored_prefixes = tuple(f"{name}." for name in IGNORED_MODULES)
    dependencies: set[str] = set()
    pending_names = list(module_names)
    while pending_names:
        name = pending_names.pop()
        if name in dependencies or f"{name}.".startswith(ignored_prefixes):
            continue
        dependencies.add(name)
        pending_names += [*list_imports(name), *IMPLICIT_LIBRARIES.get(name, ())]
        if name.startswith(f"{REPORT_PACKAGE}."):
            pending_names += _list_report_modules()
    return dependencies


@cache
def _compute_source_checksum(path: Path) -> str:
    """Return the checksum at the first call, since a process goes on running the code that it has imported."""
    return compute_checksum(path)


@cache
def compute_code_digest(module_names: frozenset[str]) -> str:
    """Return a hash of the source files and library versions that `module_names` depend on."""
    dependencies = sorted(find_dependencies(module_names))
    paths = [path for path in map(_find_source_file, dependencies) if path]
    if any(name.startswith(f"{REPORT_PACKAGE}.") for name in dependencies):
        paths += sorted(PACKAGE_ROOT.glob("report/*.html"))
    library_names = {name.partition(".")[0] for name in dependencies} - {"higgsjet"}
    versions = {name: version for name, version in get_package_versions().items() if name in library_names}
    return compute_digest([_compute_source_checksum(path) for path in paths], versions)
