"""Checks of the search's method, free rates and scale factor files, and of a run without simulated QCD."""

from higgsjet.config.checks.names import check_names
from higgsjet.config.queries import UncheckedConfig
from higgsjet.fits.search.settings import SearchSettings


def check_search_options(config: UncheckedConfig) -> None:
    """Raise ValueError if the `search` section is inconsistent with the rest of the config."""
    search = config.search
    if not search:
        return
    if search.method == "pass-fail":
        _check_single_cuts(config, search)
    _check_ridge_control(config, search)
    _check_free_rates(config, search)
    _check_scale_factor_files(config, search)
    if not config.has_fit:
        _check_without_simulated_qcd(config, search)


def _check_single_cuts(config: UncheckedConfig, search: SearchSettings) -> None:
    for tagger in config.taggers:
        bands = search.get_bands(tagger)
        cut_count = len(bands.efficiencies or ()) + (bands.working_point is not None)
        if cut_count != 1:
            raise ValueError(
                f"search.taggers.{tagger}: the method pass-fail has one cut, and this entry has {cut_count}: "
                "give either a working_point or one value in efficiencies"
            )


def _check_ridge_control(config: UncheckedConfig, search: SearchSettings) -> None:
    key = "search.ridge_control.regions"
    regions = search.ridge_control.regions
    check_names(key, "validation region", regions, config.list_regions("validation"))
    if regions and search.method != "bands":
        raise ValueError(f"{key}: the method {search.method} has no model of the ridge: remove it")
    for region in regions:
        if not any(config.region_takes_sample(region, sample) for sample in config.list_samples("data")):
            raise ValueError(f"{key}: no sample with the role data fills {region}")


def _check_free_rates(config: UncheckedConfig, search: SearchSettings) -> None:
    check_names("search.free", "minor process", search.free, config.list_processes("minor"))
    for process in search.free:
        if process == search.candle:
            raise ValueError(f"search.free: {process} is also search.candle, whose rate is fixed: remove one")
        if search.rate_errors.get(process):
            raise ValueError(f"search.rate_errors: {process} is in search.free, so its rate has no error: remove one")


def _check_scale_factor_files(config: UncheckedConfig, search: SearchSettings) -> None:
    if not search.scale_factors:
        return
    tagger = config.taggers[0]
    if search.get_bands(tagger).working_point is None:
        raise ValueError(
            f"search.scale_factors: give the cut that the file was measured for, as search.taggers.{tagger}."
            "working_point"
        )
    if search.get_bands(tagger).scale_factors:
        raise ValueError(f"search.scale_factors and search.taggers.{tagger}.scale_factors are both given: remove one")
    processes = config.list_processes("signal", "minor")
    for entry in search.scale_factors:
        check_names("search.scale_factors.processes", "signal or minor process", entry.processes or (), processes)
        check_names("search.scale_factors.eras", "era", entry.eras or (), config.era_names)


def _check_without_simulated_qcd(config: UncheckedConfig, search: SearchSettings) -> None:
    """Raise ValueError for anything that needs a sample with the role background."""
    for name in config.networks:
        raise ValueError(f"taggers: {name} is trained against a sample with the role background, and there is none")
    if config.robustness:
        raise ValueError("robustness needs a sample with the role background, and there is none")
