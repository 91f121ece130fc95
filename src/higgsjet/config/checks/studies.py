"""Checks of the optional studies, `search`, `robustness` and `eft`, and of what they need from the other sections."""

from higgsjet.config.checks.names import check_names
from higgsjet.config.checks.samples import SIMULATED_ROLES
from higgsjet.config.checks.scan import check_scan
from higgsjet.config.queries import UncheckedConfig
from higgsjet.fits.search.settings import SearchSettings
from higgsjet.models.taggers import TAGGERS
from higgsjet.reserved_names import CONDITIONS
from higgsjet.simulation.samples import get_sample


def check_studies(config: UncheckedConfig) -> None:
    """Raise ValueError if an optional section is invalid, or if the rest of the config can't support it."""
    _check_selection_kind(config)
    _check_normalisation(config)
    if config.search:
        _check_search_names(config, config.search)
        _check_search_pt_edges(config, config.search)
    if (config.search or config.robustness) and not config.taggers:
        raise ValueError("search and robustness need a tagger; n2 needs no training")
    _check_robustness(config)
    check_scan(config)
    if isinstance(config.style.energy, dict):
        check_names("style.energy", "era", config.style.energy, config.era_names)
    if config.search:
        _check_search_parameters(config, config.search)
        _check_search_cross_sections(config, config.search)
        check_fitted_eras(config, "search")


def _check_selection_kind(config: UncheckedConfig) -> None:
    """Raise ValueError for a feature that only the double-b selection supports."""
    if config.selection.is_one_jet:
        return
    features = {
        "detector": config.detector,
        "data": config.list_samples("data"),
        "corrections.jets": any(
            config.build_selection_plan(sample).model.corrections.moves_jets for sample in config.samples
        ),
        "search": config.search,
        "robustness": config.robustness,
    }
    for name, value in features.items():
        if value:
            raise ValueError(f"{name} needs a selection of kind double-b, not {config.selection.kind}")


def _check_normalisation(config: UncheckedConfig) -> None:
    """Raise ValueError for a feature that needs expected yields, in a config without cross-sections."""
    if config.normalised:
        return
    features = {
        "data": config.list_samples("data"),
        "search": config.search,
        "robustness": config.robustness,
        "eft": config.eft,
        "template_fit": config.template_fit,
        "calibration": config.calibration,
    }
    for name, value in features.items():
        if value:
            raise ValueError(f"{name} needs a cross-section for each sample, and normalised is false")


def _check_robustness(config: UncheckedConfig) -> None:
    if not config.robustness:
        return
    event_count = config.robustness.vincia_events
    if event_count and any(config.samples[name].files for name in config.list_samples("signal", "background")):
        raise ValueError(f"robustness.vincia_events must be 0 for samples from files, not {event_count}")
    for name, alternative in config.robustness.others.items():
        if {sample.role for sample in alternative.samples.values()} != {"signal", "background"}:
            raise ValueError(
                f"robustness.others.{name}: give samples with the roles signal and background, and no other role"
            )
        if name.replace("-", " ") in CONDITIONS:
            raise ValueError(f"robustness.others: the name {name} is taken by a built-in condition")


def _check_search_names(config: UncheckedConfig, search: SearchSettings) -> None:
    check_names("search", "process", {*search.rate_errors, *filter(None, [search.candle])}, config.roles)
    check_names("search.taggers", "tagger", search.taggers, [*TAGGERS, *config.taggers])
    for name, tagger_settings in search.taggers.items():
        key = f"search.taggers.{name}.scale_factors"
        for scale_factor in tagger_settings.scale_factors:
            check_names(key, "process", scale_factor.processes or (), config.roles)
            check_names(key, "era", scale_factor.eras or (), config.era_names)
    if search.candle and config.roles[search.candle] != "minor":
        role = config.roles[search.candle]
        raise ValueError(f"search.candle: {search.candle} is not a minor sample: its role is {role}")


def _check_search_pt_edges(config: UncheckedConfig, search: SearchSettings) -> None:
    uses_default_edges = not all(config.all_regions[name].pt_edges for name in config.list_regions("signal"))
    min_pt = config.selection.jets.min_pt
    if uses_default_edges and search.pt_edges[0] < min_pt:
        raise ValueError(
            f"search.pt_edges starts below selection.jets.min_pt ({min_pt:g} GeV), at {search.pt_edges[0]:g} GeV"
        )


def _check_search_parameters(config: UncheckedConfig, search: SearchSettings) -> None:
    """Raise ValueError if a signal strength or a shared tagger efficiency refers to the wrong processes."""
    signal_processes = config.list_processes("signal")
    for name, processes in search.strengths.items():
        check_names(f"search.strengths.{name}", "signal process", processes, signal_processes)
    simulated_processes = config.list_processes(*SIMULATED_ROLES)
    for name, efficiency in search.tagger_efficiencies.items():
        key = f"search.tagger_efficiencies.{name}"
        check_names(key, "simulated process", efficiency.processes, simulated_processes)
        if name in simulated_processes and name not in efficiency.processes:
            raise ValueError(f"search.tagger_efficiencies: {name} is the name of another process")


def _check_search_cross_sections(config: UncheckedConfig, search: SearchSettings) -> None:
    """Raise ValueError unless the cross-section in each bin of the Higgs pT is given, or follows from the events."""
    settings = search.cross_sections
    if not settings:
        return
    signal_processes = [name for name, process in config.all_processes.items() if process.role == "signal"]
    check_names("search.cross_sections.processes", "whole signal process", settings.processes or (), signal_processes)
    if settings.predicted:
        return
    for name in config.binned_signals:
        sample = config.samples[name]
        if sample.files:
            continue
        if get_sample(sample.generator or name).is_filtered or settings.edges[0] < config.selection.jets.min_pt:
            raise ValueError(
                f"search.cross_sections: {name} is simulated without its soft or untagged events, so give predicted"
            )


def check_fitted_eras(config: UncheckedConfig, key: str) -> None:
    """Raise ValueError if an era has data, but no sample of a simulated process that is fitted in another era."""
    simulated_samples = config.list_samples(*SIMULATED_ROLES)
    for era in dict.fromkeys(map(config.get_era, config.list_samples("data"))):
        era_processes = {config.get_process(name) for name in simulated_samples if config.get_era(name) == era}
        for process in map(config.get_process, simulated_samples):
            if process not in era_processes:
                raise ValueError(
                    f"{key}: the era {era} has data but no sample of the process {process}: "
                    "add one with that era, or remove the era's data"
                )
