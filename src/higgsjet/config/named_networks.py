"""Resolving the entries of `training.networks` and the fixed files."""

from collections.abc import Callable, Mapping
from typing import Any

from higgsjet.errors import UserError
from higgsjet.models.named_networks import build_named_network
from higgsjet.models.settings import TrainingSettings
from higgsjet.models.taggers import Network
from higgsjet.processors.columns.user_functions import describe_failure
from higgsjet.processors.file_parts import FileParts
from higgsjet.processors.user_code.callables import load_source

BUILDER_NAME = "build_model"


def _load_builder(source: str) -> Callable[..., Any]:
    try:
        loaded = load_source(source)
    except (Exception, SystemExit) as error:
        raise UserError(describe_failure(error, source)) from None
    if not callable(vars(loaded.module).get(BUILDER_NAME)):
        raise UserError(f"{source} has no function {BUILDER_NAME}(shapes, class_count)")
    return loaded.get_function(BUILDER_NAME)


def resolve_named_networks(training: TrainingSettings, roles: Mapping[str, str]) -> dict[str, Network]:
    """Return the networks of `training.networks`. `roles` has the role of each process."""
    networks = {}
    for name, settings in training.networks.items():
        try:
            user_builder = _load_builder(settings.python) if settings.python else None
            networks[name] = build_named_network(settings, roles, user_builder)
        except UserError as error:
            raise UserError(f"training.networks.{name}: {error}") from None
    return networks


def resolve_file_parts(training: TrainingSettings) -> FileParts:
    """Return the part of each fixed file, once the input check has replaced their patterns by paths."""
    indices = {path: index for index, paths in enumerate(training.file_sets) for path in paths}
    return FileParts(indices, training.parts) if indices else FileParts()
