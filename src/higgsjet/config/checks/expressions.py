"""Checks of `objects`, `candidates` and `columns`, and of every expression in a config."""

import keyword
from dataclasses import replace

from higgsjet.config.checks.names import check_names
from higgsjet.config.queries import UncheckedConfig
from higgsjet.processors.columns.builtins import CandidateSource, resolve_filters, resolve_vetoes
from higgsjet.processors.corrections.event_weights import compile_factor_inputs
from higgsjet.processors.corrections.object_corrections import LARGE_JETS, get_collection
from higgsjet.processors.event_model import EventModel
from higgsjet.processors.expressions.compiler import CANDIDATE, CONSTANTS
from higgsjet.processors.expressions.functions import FUNCTIONS
from higgsjet.processors.expressions.nanoaod_names import BRANCH_GROUPS, COLLECTIONS

SECTIONS = ("objects", "candidates", "columns")


def list_defined_names(config: UncheckedConfig) -> list[tuple[str, str]]:
    """Return (section, name) for each entry of `SECTIONS`, at the top level or in an era."""
    scopes = [config, *config.eras.values()]
    return list(dict.fromkeys((key, name) for key in SECTIONS for scope in scopes for name in getattr(scope, key, ())))


def check_definitions(config: UncheckedConfig) -> None:
    """Raise ValueError for a name that an expression could not use, or for a selection that contradicts itself."""
    for key, name in list_defined_names(config):
        is_first_candidate = name == next(iter(config.candidates), None)
        is_reserved = keyword.iskeyword(name) or name in CONSTANTS or (name == CANDIDATE and not is_first_candidate)
        if is_reserved or name in COLLECTIONS | BRANCH_GROUPS:
            raise ValueError(f"{key}: the name {name} has another meaning in expressions")
    for era in config.era_names:
        for name in config.get_era_conditions(era).corrections.lookups:
            if name in FUNCTIONS or name == "has" or keyword.iskeyword(name):
                raise ValueError(f"corrections.lookups: the name {name} has another meaning in expressions")
    selection = config.selection
    if config.candidates and not (selection.takes_stored_jets and getattr(selection, "candidate", None) is None):
        raise ValueError("candidates: they are a file's objects, so leave out selection's kind, radius and candidate")
    if not config.candidates and not selection.jets.min_pt:
        raise ValueError("selection.jets.min_pt: it can be 0 only with candidates")


def check_expressions(config: UncheckedConfig) -> None:
    """Raise ValueError for the first expression that is invalid in some era. Branches are checked with the files."""
    named_columns = list(config.iter_named_columns())
    for era in config.era_names:
        model = config.build_base_model(era)
        compiler = model.get_compiler(CandidateSource.STORED if config.candidates else None)
        definitions = model.definitions
        for name in (*definitions.objects, *definitions.candidates, *definitions.columns):
            compiler.compile_definition(name)
        for collection, windows in model.cuts.vetoes.items():
            if collection in BRANCH_GROUPS:
                branch = f"{collection}_{next(iter(windows), 'pt')}"
                raise ValueError(f"cuts.vetoes is for lists of objects, and {branch} is none: put it in cuts.windows")
        model.cuts.validate_cuts()
        for key, cuts in ("cuts.vetoes", resolve_vetoes(model.cuts)), ("cuts.filters", resolve_filters(model.cuts)):
            for cut in cuts.values():
                compiler.compile_column(cut.expression, key)
        for key, text in named_columns:
            (compiler.compile_numbers if key.startswith("histograms.") else compiler.compile_column)(text, key)
        for name, histogram in config.histograms.items():
            if len({compiler.compile_numbers(text).scope for text in histogram.columns} - {None}) > 1:
                raise ValueError(f"histograms.{name}: its axes are lists of different objects")
        _check_corrections(config, era, model)


def check_replaced_branches(config: UncheckedConfig) -> None:
    """Raise ValueError for a systematic that varies only branches that nothing reads, and so would have no effect."""
    if not any(source.branches for systematic in config.systematics.values() for source in systematic.sources):
        return
    unread_branches = {}
    effective_names = set()
    for sample in config.samples:
        plan = config.build_selection_plan(sample)
        read_branches = replace(plan, replacements={}).list_possible_branches()
        for name, branches in plan.replacements.items():
            unread_branches[name] = next(iter(branches))
            if plan.used_functions or not branches.keys().isdisjoint(read_branches):
                effective_names.add(name)
    for name in sorted(unread_branches.keys() - effective_names):
        raise ValueError(f"systematics.{name}.branches: no expression reads {unread_branches[name]}")


def _check_corrections(config: UncheckedConfig, era: str, model: EventModel) -> None:
    compiler = model.get_compiler()
    corrections = config.get_era_conditions(era).corrections
    sources = {name: systematic.by_era.get(era, systematic) for name, systematic in config.systematics.items()}
    factors = {f"corrections.weights.{name}": weight for name, weight in corrections.weights.items()}
    all_factors = factors | {f"systematics.{name}.weight": source.weight for name, source in sources.items()}
    for key, factor in all_factors.items():
        if factor is None:
            continue
        check_names(f"{key}.regions", "region", factor.regions or (), config.all_regions)
        check_names(f"{key}.eras", "era", factor.eras or (), config.era_names)
        if factor.per:
            compiler.compile_objects(factor.per, f"{key}.per")
        if factor.branches:  # a lookup's inputs are checked with its file
            compile_factor_inputs(compiler, factor, key)
    scoped_texts = [
        (f"systematics.{name}.branches.{branch}", get_collection(branch), text)
        for name, source in sources.items()
        for branch, texts in (source.branches or {}).items()
        for text in texts
    ]
    if corrections.subjets:
        scoped_texts.append(("corrections.subjets.mass_factor", LARGE_JETS, corrections.subjets.mass_factor))
    for key, base, text in scoped_texts:
        compiler.compile_for_collection(text, base, key)
