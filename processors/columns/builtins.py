"""The definitions and cuts that the keys of `selection` and `cuts`, and the built-in columns, stand for."""

from collections.abc import Mapping
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

from higgsjet.analysis.corrections.generated_mass import MASS_OFFSET
from higgsjet.analysis.features.jetclass import CONSTITUENTS
from higgsjet.analysis.jets import stored, truth
from higgsjet.analysis.particle_data import B_QUARK, HIGGS, Z_BOSON
from higgsjet.analysis.selections.cuts import CutSettings, Window, describe_window
from higgsjet.analysis.selections.double_b import B_TAG_CUT, DoubleBSelection
from higgsjet.analysis.selections.kinds import Selection
from higgsjet.analysis.substructure.measure import OPTIONAL_COLUMNS, TAU_RATIOS
from higgsjet.processors.columns.names import CORRECTED, EVENT_COLUMNS, MEASURED
from higgsjet.processors.corrections.object_corrections import MASS_OFFSET_FIELD, MEASURED_JETS
from higgsjet.processors.expressions.compiler import CANDIDATE
from higgsjet.processors.expressions.settings import Definitions, ObjectConfig

RANKED_JETS = "_ranked_jets"
"""The stored jets that can be the candidate, in order of preference."""
IS_MEASURABLE = "isMeasurable"
IS_CANDIDATE = "isCandidate"
"""Two fields that the selection adds to `FatJet` in a file with particles: whether a jet is hard enough to be
clustered, and whether it is the one that has been."""
TRUTH_PARTICLES = "TruthParticle"
"""The entries of `GenPart` that the truth columns read."""


class CandidateSource(StrEnum):
    """Where the first candidate's values come from."""

    STORED = "stored"
    """The file's jet."""
    RECLUSTERED = "reclustered"
    """The file's jet for the pT and the masses, and its particles for the rest."""
    CLUSTERED = "clustered"
    """The particles alone."""


class Cut(NamedTuple):
    """A condition on each event: `expression` itself or, with a `window`, that its value lies in the window."""

    expression: str
    window: Window | None = None


def resolve_windows(windows: Mapping[str, Window]) -> dict[str, Cut]:
    """Return a cut for each window, by its label."""
    return {describe_window(column, window): Cut(column, window) for column, window in windows.items()}


def resolve_expressions(expressions: tuple[str, ...]) -> dict[str, Cut]:
    """Return a cut for each expression, which is its own label."""
    return {" ".join(expression.split()): Cut(expression) for expression in expressions}


def _format_windows(windows: Mapping[str, Window]) -> list[str]:
    """Return the conditions, in an object's scope, that its fields lie in `windows`."""
    conditions = []
    for field, (low, high) in windows.items():
        bounds = "-inf" if low is None else repr(low), "inf" if high is None else repr(high)
        conditions.append(f"{bounds[0]} <= ({stored.expand_score(field)}) <= {bounds[1]}")
    return conditions


def resolve_vetoes(cuts: CutSettings) -> dict[str, Cut]:
    vetoes = {}
    for collection, windows in cuts.vetoes.items():
        conditions = _format_windows({f"{collection}[:].{field}": window for field, window in windows.items()})
        vetoes[f"{collection} veto"] = Cut(f"not any({' and '.join(conditions)})")
    return vetoes


def resolve_filters(cuts: CutSettings) -> dict[str, Cut]:
    return {"event filters": Cut(" and ".join(f"{name} > 0" for name in cuts.filters))} if cuts.filters else {}


def _define_objects(source: str, cut: str | None = None, sort_by: str | None = None) -> ObjectConfig:
    return ObjectConfig.model_validate({"from": source, "cut": cut, "sort_by": sort_by})


def _format_b_tag(branch: str, working_point: float | None) -> str:
    return f"({stored.expand_score(branch)}) > {working_point!r}"


def _define_jet_choice(selection: DoubleBSelection) -> tuple[dict[str, ObjectConfig], str]:
    """Return the objects from which `selection` takes its candidate, and the expression of that candidate."""
    is_central = f"abs(eta) <= {selection.max_stored_eta!r}"
    rule = selection.candidate
    if rule:
        conditions = [is_central, f"pt > {rule.min_pt!r}", *_format_windows(rule.windows)]
        objects = {
            "_competing_jets": _define_objects("FatJet", " and ".join(conditions)),
            "_scored_jets": _define_objects(f"_competing_jets[:{rule.among}]", sort_by=rule.score),
            RANKED_JETS: _define_objects("_scored_jets[:1]"),
        }
        return objects, "_scored_jets[0]"
    is_tagged = "true"
    if selection.b_tag and selection.b_tag.branch:
        is_tagged = _format_b_tag(selection.b_tag.branch, selection.b_tag.working_point)
    objects = {
        "_central_jets": _define_objects("FatJet", is_central),
        "_tagged_jets": _define_objects("FatJet", f"{is_central} and {is_tagged}"),
        RANKED_JETS: _define_objects("FatJet", f"{is_central} and {IS_MEASURABLE}"),
    }
    return objects, "_tagged_jets[0]"


def _define_truth(axis: str, radius: float) -> tuple[dict[str, ObjectConfig], dict[str, str]]:
    """Return the objects and the columns of the generator's particles near the object `axis`."""
    is_boson = f"{Z_BOSON} <= abs(pdgId) <= {HIGGS}"
    is_near_b_quark = f"abs(pdgId) == {B_QUARK} and delta_r({axis}) < {radius!r}"
    objects = {
        "_bosons": _define_objects(f"{TRUTH_PARTICLES}[:]", is_boson, f"-delta_r({axis})"),
        "_b_quarks": _define_objects(f"{TRUTH_PARTICLES}[:]", is_near_b_quark),
    }
    columns = {
        "gen_boson_dr": f"delta_r(_bosons[0], {axis})",
        "gen_boson_pt": "_bosons[0].pt",
        "gen_boson_id": "abs(_bosons[0].pdgId)",
        "gen_boson_mass": "_bosons[0].mass",
        "gen_b_quarks": "count(_b_quarks)",
        truth.HIGGS_PT: f"max({TRUTH_PARTICLES}.pt[abs({TRUTH_PARTICLES}.pdgId) == {HIGGS}])",
    }
    return objects, columns


def _define_optional_columns(source: CandidateSource) -> dict[str, str]:
    """Return the expressions of the ratios of τN and, for stored jets, of the τN among `OPTIONAL_COLUMNS`."""
    columns = {name: f"{upper} / {lower} if {lower} > 0 else missing" for name, (upper, lower) in TAU_RATIOS.items()}
    if source == CandidateSource.STORED:
        columns |= {name: f"{CANDIDATE}.{name}" for name in OPTIONAL_COLUMNS if name.startswith("tau")}
    return columns


def add_builtins(definitions: Definitions, selection: Selection, source: CandidateSource, is_data: bool) -> Definitions:
    """Return the config's `definitions` with the first candidate and its columns, for candidates from `source`."""
    objects: dict[str, ObjectConfig] = {}
    chosen_jet = next(iter(definitions.candidates), "")
    if not chosen_jet and isinstance(selection, DoubleBSelection):
        objects, chosen_jet = _define_jet_choice(selection)
    candidate_by_source = {
        CandidateSource.STORED: chosen_jet,
        CandidateSource.RECLUSTERED: f"FatJet[FatJet.{IS_CANDIDATE}][0]",
        CandidateSource.CLUSTERED: f"{MEASURED_JETS}[0]",
    }
    candidates = dict(definitions.candidates)
    if source != CandidateSource.STORED or chosen_jet != CANDIDATE:
        candidates[CANDIDATE] = candidate_by_source[source]
    axis = CANDIDATE if source == CandidateSource.STORED else f"{MEASURED_JETS}[0]"
    truth_objects, truth_columns = _define_truth(axis, selection.jets.radius)
    objects |= truth_objects
    columns = dict.fromkeys(truth_columns, "missing") if is_data else truth_columns
    columns |= {
        "pt": f"{CANDIDATE}.pt",
        "mass": f"{CANDIDATE}.mass",
        "msd": f"max({CANDIDATE}.msoftdrop, 0) if has({CANDIDATE}.msoftdrop) else missing",
        "rho": "2 * log((msd if msd > 0 else missing) / pt)",
        MASS_OFFSET: f"{CANDIDATE}.{MASS_OFFSET_FIELD}",
    }
    if source == CandidateSource.STORED:
        columns |= {name: f"{CANDIDATE}.{name}" for name in ("eta", "phi")}
        columns |= {name: f"{CANDIDATE}.{name} if has({CANDIDATE}.{name}) else missing" for name in ("tau1", "tau2")}
        columns["n2"] = f"({CANDIDATE}.n2b1 if {CANDIDATE}.n2b1 > 0 else missing) if has({CANDIDATE}.n2b1) else missing"
    # The optional columns are not reserved: a config's own definition of such a name takes precedence.
    columns |= {name: text for name, text in _define_optional_columns(source).items() if name not in definitions.names}
    optional_names = [name for name in OPTIONAL_COLUMNS if name not in definitions.names]
    measured_names = (*MEASURED, *optional_names, *selection.input_shapes, CONSTITUENTS)
    measured_columns = [name for name in measured_names if name not in columns]
    return replace(
        definitions,
        objects={**objects, **definitions.objects},
        candidates=candidates,
        columns={**definitions.columns, **columns},
        external_columns=(*EVENT_COLUMNS, *measured_columns, *definitions.external_columns),
        builtin_names=(*objects, CANDIDATE, *columns),
    )


def list_candidate_columns(source: CandidateSource) -> tuple[str, ...]:
    """Return the columns of the first candidate that are computed from its fields, and not measured."""
    return (*stored.COLUMNS, "rho") if source == CandidateSource.STORED else CORRECTED


def resolve_selection_cuts(selection: Selection, source: CandidateSource, has_candidates: bool) -> dict[str, Cut]:
    """Return the cuts of `selection` on the corrected candidate, by their rows in the cutflow.

    Where particles are clustered, the cuts that no correction changes have been applied with the measurement.
    """
    if not isinstance(selection, DoubleBSelection):
        return {}
    min_pt = selection.jets.min_pt
    cuts = {selection.pt_cut_name: Cut(f"pt > {min_pt!r}")} if min_pt else {}
    is_stored = source == CandidateSource.STORED
    if is_stored and selection.b_tag and selection.b_tag.branch:
        if has_candidates or selection.candidate:
            cuts[B_TAG_CUT] = Cut(_format_b_tag(selection.b_tag.branch, selection.b_tag.working_point))
        else:  # the candidate is the leading tagged jet, so a cut on its pT requires the tag
            cuts[selection.pt_cut_name] = Cut(f"any(_central_jets.pt > {min_pt!r})")
            cuts[B_TAG_CUT] = Cut(f"pt > {min_pt!r}")
    if selection.rho:
        low, high = selection.rho
        cuts[selection.rho_cut_name] = Cut(f"{low!r} < rho < {high!r}")
    if is_stored and selection.max_n2 is not None:
        cuts[selection.n2_cut_name] = Cut(f"n2 <= {selection.max_n2!r}")
    return cuts
