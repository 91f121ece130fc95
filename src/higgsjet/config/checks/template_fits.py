"""Checks of the sections `template_fit` and `calibration`."""

from math import prod

from higgsjet.config.checks.names import check_names, list_duplicates
from higgsjet.config.checks.studies import check_fitted_eras
from higgsjet.config.fit_queries import expand_processes, get_blinded_windows, list_data_eras
from higgsjet.config.object_model import identify_column
from higgsjet.config.queries import UncheckedConfig
from higgsjet.fits.calibration.settings import CalibrationSettings
from higgsjet.fits.template_fit.settings import TemplateFitSettings

MAX_FITTED_BINS = 5000
"""The limit for all regions and eras of a template fit."""


def check_template_fits(config: UncheckedConfig) -> None:
    """Raise ValueError if either section is invalid, or if the rest of the config can't support it."""
    if config.template_fit:
        _check_template_histograms(config, config.template_fit)
        _check_template_processes(config, config.template_fit)
        check_fitted_eras(config, "template_fit")
    if config.calibration:
        _check_calibration_samples(config, config.calibration)
        _check_calibration_columns(config, config.calibration)


def _require_scores(config: UncheckedConfig, *key_prefixes: str) -> None:
    """Raise ValueError if a setting with one of `key_prefixes` uses a network that scores only a single fold."""
    for key, _, columns in config.iter_external_columns():
        for column in columns:
            if key.startswith(key_prefixes) and column in config.networks and len(config.list_folds(column)) == 1:
                raise ValueError(f"{key}: the fit needs the score of {column} for every event: set k_fold")


def _check_template_histograms(config: UncheckedConfig, settings: TemplateFitSettings) -> None:
    check_names("template_fit.histograms", "region", settings.histograms, config.all_regions)
    bin_count = 0
    for region, name in settings.histograms.items():
        key = f"template_fit.histograms.{region}"
        if config.all_regions[region].role == "validation":
            raise ValueError(f"{key}: a validation region is not fitted: give it the role signal or control")
        check_names(key, "histogram", [name], config.all_histograms)
        histogram = config.all_histograms[name]
        if histogram.efficiency:
            raise ValueError(f"{key}: {name} is an efficiency, and the fit needs a histogram of events")
        bin_count += len(config.era_names) * prod(map(len, histogram.axes))
    _require_scores(config, "template_fit.")
    if bin_count > MAX_FITTED_BINS:
        raise ValueError(
            f"template_fit.histograms: all regions and eras have {bin_count:,} bins, and the limit is "
            f"{MAX_FITTED_BINS:,}"
        )


def _check_template_processes(config: UncheckedConfig, settings: TemplateFitSettings) -> None:
    if not config.list_samples("signal") or not config.list_samples("background", "minor"):
        raise ValueError("template_fit needs a sample with the role signal, and one with the role background or minor")
    backgrounds = config.list_processes("background", "minor")
    check_names("template_fit.free", "background process", settings.free, backgrounds)
    duplicates = list_duplicates(process for name in settings.free for process in expand_processes(config, name))
    if duplicates:
        raise ValueError(f"template_fit.free: {duplicates[0]} is already free as a part of its process")


def _check_calibration_samples(config: UncheckedConfig, settings: CalibrationSettings) -> None:
    check_names("calibration.region", "region", [settings.region], config.all_regions)
    simulated_processes = [name for name, role in config.roles.items() if role != "data"]
    check_names("calibration.probe", "simulated process", settings.probe, simulated_processes)
    data_eras = list_data_eras(config, settings.region)
    if not data_eras:
        raise ValueError(f"calibration needs a sample with the role data in the region {settings.region}")
    check_names("calibration.eras", "era with data", settings.eras or (), data_eras)
    if not settings.eras:
        check_fitted_eras(config, "calibration")


def _check_calibration_columns(config: UncheckedConfig, settings: CalibrationSettings) -> None:
    _require_scores(config, "calibration.", f"regions.{settings.region}.")
    mass = identify_column(settings.mass)
    if mass == "pt":
        raise ValueError("calibration.mass can't be pt, which is the other axis of the fit")
    for column in get_blinded_windows(config, settings.region):
        if column != mass:
            raise ValueError(
                f"calibration: the region {settings.region} is blinded in {column}, which would distort the "
                f"spectrum of {settings.mass}: set regions.{settings.region}.blind"
            )
    min_pt = config.selection.jets.min_pt
    if settings.pt_edges[0] < min_pt:
        raise ValueError(
            f"calibration.pt_edges starts below selection.jets.min_pt ({min_pt:g} GeV), at {settings.pt_edges[0]:g} GeV"
        )
