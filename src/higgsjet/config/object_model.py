"""What the keys `objects`, `candidates`, `columns` and a region's cuts resolve to."""

from collections.abc import Iterable
from typing import Any

from higgsjet.analysis.jets import stored
from higgsjet.analysis.selections.cuts import describe_window
from higgsjet.analysis.substructure.measure import GROOMED_COLUMNS
from higgsjet.config.analysis_sections import RegionConfig
from higgsjet.models.taggers import TAGGERS
from higgsjet.processors.columns.builtins import CandidateSource, Cut, resolve_expressions, resolve_windows
from higgsjet.processors.columns.names import get_canonical_name
from higgsjet.processors.event_model import EventModel, compile_cut
from higgsjet.processors.expressions.bounds import PtBoundFinder
from higgsjet.processors.expressions.syntax import find_bounded_column, format_expression
from higgsjet.processors.regions import RegionSelection


def apply_candidate_defaults(values: dict[str, Any]) -> dict[str, Any]:
    """Return the keys of a config with `candidates`, in which `selection` has only the cuts that the config sets.

    Particles are then read only for a tagger or a network that needs them.
    """
    values = {"taggers": ()} | values
    selection = values.get("selection") or {}
    if not isinstance(selection, dict) or selection.get("kind", "double-b") != "double-b":
        return values
    taggers = values["taggers"] if isinstance(values["taggers"], list | tuple) else ()
    columns = {column for name in map(str, taggers) if name in TAGGERS for column in TAGGERS[name].columns}
    columns.update(set(GROOMED_COLUMNS).intersection(map(str, taggers)))
    training = values.get("training")
    has_named_networks = training.get("networks") if isinstance(training, dict) else getattr(training, "networks", None)
    needs_particles = bool(values.get("onnx") or has_named_networks or columns - stored.COLUMNS.keys())
    defaults = {"kind": "double-b", "b_tag": None, "rho": None, "max_n2": None, "particles": needs_particles}
    jets = selection.get("jets", {})
    return values | {
        "selection": defaults | selection | {"jets": {"min_pt": 0} | jets if isinstance(jets, dict) else jets}
    }


def identify_column(expression: str) -> str:
    """Return one spelling for the expressions that name the same column."""
    return get_canonical_name(format_expression(expression))


def resolve_region(region: RegionConfig, era: str) -> RegionSelection:
    """Return the cuts, triggers and blinding of `region`, for a sample that fills it."""
    expression_cuts = resolve_expressions(region.cuts)
    cut_columns = {
        describe_window(column, window): identify_column(column) for column, window in region.windows.items()
    }
    for label, cut in expression_cuts.items():
        bounded_column = find_bounded_column(cut.expression)
        if bounded_column:
            cut_columns[label] = identify_column(bounded_column.expression)
    return RegionSelection(
        cuts=resolve_windows(region.windows) | expression_cuts,
        triggers=region.get_triggers(era),
        blinding=None if region.blind is None else tuple(resolve_windows(region.blind).values()),
        cut_columns=cut_columns,
    )


def find_region_min_pt(model: EventModel, regions: Iterable[RegionSelection]) -> float:
    """Return the pT that each of `regions` requires of some object of the first candidate's collection.

    Where particles are clustered, that must be the first candidate itself. It is 0 if `selection` is as tight.
    """
    compiler = model.get_compiler(CandidateSource.STORED)
    candidate = model.get_candidate(CandidateSource.STORED)
    if candidate is None:
        return 0
    index = candidate.index.node if model.selection.reads_particles else None
    finder = PtBoundFinder(compiler.program, candidate.objects.base, index)

    def find_bound(cuts: Iterable[Cut]) -> float:
        return max((finder.find_bound(compile_cut(compiler, cut).node) for cut in cuts), default=0)

    common_cuts = resolve_windows(model.cuts.windows) | resolve_expressions(model.cuts.expressions)
    min_pt = max(find_bound(common_cuts.values()), min(find_bound(region.list_cuts()) for region in regions))
    return min_pt if model.selection.jets.min_pt < min_pt < float("inf") else 0
