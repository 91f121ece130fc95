"""Checks of the columns that a config defines, and of those that it uses."""

import re
from collections.abc import Iterable

from higgsjet.analysis.features.tensors import REGRESSED_MASS
from higgsjet.analysis.substructure.measure import SIGNAL_SIGNS
from higgsjet.config.checks.expressions import check_expressions, list_defined_names
from higgsjet.config.checks.names import check_names
from higgsjet.config.queries import UncheckedConfig
from higgsjet.models.taggers import TAGGERS, Network, Observable
from higgsjet.processors.columns.names import RESERVED, is_score
from higgsjet.processors.histograms import CATEGORY_AXES
from higgsjet.reserved_names import BASELINE
from higgsjet.settings import describe_unknown_name, suggest_name

RESERVED_OUTPUT_NAMES = {"samples": ("regions", "efficiencies", "higgsjetFormat"), "histograms": ("yield",)}
"""For each section, the entry names that histograms.root uses for other objects."""
RESERVED_OUTPUT_SUFFIXES = ("_variations", "_sidebands")
MIN_TYPO_SIMILARITY = 0.8
"""An unknown column that is at least this similar to a known one is reported as misspelt."""


def check_columns(config: UncheckedConfig) -> None:
    """Raise ValueError if a name is already in use, or if a setting uses a column that is unavailable to it."""
    known_columns = _collect_column_names(config) | SIGNAL_SIGNS.keys()  # a config may define those itself
    _check_output_names(config)
    for name, histogram in config.histograms.items():
        check_names(f"histograms.{name}.regions", "region", histogram.regions or (), config.all_regions)
    # An unknown column may be a branch of an input file. Those are checked when the files are opened.
    has_files = any(sample.files for sample in config.samples.values())
    check_expressions(config)
    _check_cuts(config)
    post_selection_columns = config.post_selection_columns
    for key, expression, columns in config.iter_external_columns():
        for column in dict.fromkeys((expression, *columns)):
            _check_tagger_column(config, key, column)
            is_early = key.startswith(("decorrelated", "processes", "training")) or key.endswith(".blind")
            if is_early and column in post_selection_columns:
                raise ValueError(
                    f"{key}: {column} can't be used here, since it is computed after the events are selected"
                )
        is_unknown = not has_files and expression not in known_columns and re.fullmatch(r"[\w-]+", expression)
        if is_unknown and suggest_name(expression, known_columns, MIN_TYPO_SIMILARITY):
            raise ValueError(f"{key}: {describe_unknown_name('column', expression, known_columns)}")


def _collect_column_names(config: UncheckedConfig) -> set[str]:
    """Return the names of the built-in and the user-defined columns. Raise ValueError if one is defined twice."""
    known_columns = {*RESERVED, *TAGGERS, BASELINE, REGRESSED_MASS}
    sections: dict[str, Iterable[str]] = {
        "python": config.functions,
        "onnx": config.onnx,
        "training.networks": config.training.networks,
        "decorrelated": config.decorrelated,
        "classifiers": config.classifiers,
    }
    for key, names in sections.items():
        for name in names:
            if name in known_columns or is_score(name):
                raise ValueError(f"{key}: the name {name} is taken by another column or tagger")
        known_columns.update(names)
    for key, name in list_defined_names(config):
        if name in known_columns or is_score(name):
            raise ValueError(f"{key}: the name {name} is taken by another column, object or tagger")
        known_columns.add(name)
    return known_columns


def _check_output_names(config: UncheckedConfig) -> None:
    """Raise ValueError for a name that would collide with another in histograms.root or in the templates."""
    for key, reserved_names in RESERVED_OUTPUT_NAMES.items():
        for name in getattr(config, key):
            if name in reserved_names or name.endswith(RESERVED_OUTPUT_SUFFIXES):
                raise ValueError(f"{key}: the name {name} is taken by another object in histograms.root")
    for column in config.blinded_columns:
        if column in (*CATEGORY_AXES, "pt"):
            raise ValueError(f"the fitted mass can't be the column {column}, which names another axis of the templates")


def _check_cuts(config: UncheckedConfig) -> None:
    """Raise ValueError if an era's `cuts` name an unknown custom cut, or a column that only a region can use."""
    post_selection_columns = config.post_selection_columns
    for era in config.era_names:
        cuts = config.get_era_conditions(era).cuts
        model = config.build_base_model(era)
        for key, expressions in ("cuts.windows", cuts.windows), ("cuts.expressions", cuts.expressions):
            for column in model.list_external_columns(expressions):
                if column in config.onnx:
                    raise ValueError(
                        f"{key}: {column} is a network, which a stored model does not include: use it in a region"
                    )
                if column in post_selection_columns:
                    raise ValueError(f"{key}: {column} isn't known until the events are selected: use it in a region")


def _check_tagger_column(config: UncheckedConfig, key: str, column: str) -> None:
    """Raise ValueError if the setting `key` uses a tagger's output that the run does not compute."""
    tagger = config.all_taggers.get(column)
    if isinstance(tagger, Observable) and tagger.column != column:
        raise ValueError(f"{key}: the column of the tagger {column} is {tagger.column}")
    if isinstance(tagger, Network):
        if column not in config.taggers:
            raise ValueError(f"{key}: to use {column} as a column, list it under taggers")
        fitted_keys = [f"regions.{name}.{section}" for name in config.fitted_regions for section in ("windows", "cuts")]
        if key in fitted_keys and len(config.list_folds(column)) == 1:
            raise ValueError(
                f"{key}: a fitted region that cuts on {column} needs its score for every event: set k_fold"
            )
    if column == REGRESSED_MASS and not any(len(config.list_folds(name)) > 1 for name in config.mass_regressors):
        raise ValueError(f"{key}: for {column}, list mass-blind under taggers and set k_fold")
    if column == REGRESSED_MASS and len(config.mass_regressors) > 1:
        raise ValueError(f"{key}: {' and '.join(config.mass_regressors)} each give a {column}: list one under taggers")
