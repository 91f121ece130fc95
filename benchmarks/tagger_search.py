"""The search in bands, with scores that are in memory."""

import numpy as np

from higgsjet.fits.search.bands import make_bands
from higgsjet.fits.search.metadata import TemplateMetadata
from higgsjet.fits.search.settings import SearchSettings
from higgsjet.fits.search.tagger_search import TaggerSearch
from higgsjet.fits.search.templates import TaggerTemplates, create_empty_template
from higgsjet.models.scoring import compute_regressed_mass

ROLES = {"higgs": "signal", "qcd": "background", "data": "data"}
MASS_COLUMNS = ("msd", "regressed_mass")


def build_columns(events, outputs, mass_column):
    """Return the arguments of `make_bands` for `events` and their network's `outputs`. Data have a weight of 1."""
    return {
        "score": outputs[:, 0],
        "mass": np.asarray(events.msd) if mass_column == "msd" else compute_regressed_mass(events.msd, outputs),
        "pt": np.asarray(events.pt),
        "weight": np.asarray(events.weight) if "weight" in events.fields else np.ones(len(events)),
        "identity": np.asarray(events.identity),
    }


def filter_columns(columns, mask, weight_factor=1):
    selected_columns = {name: values[mask] for name, values in columns.items()}
    return selected_columns | {"weight": weight_factor * selected_columns["weight"]}


def build_search(config, label, mass_column, band_columns, columns_by_process):
    """Return the search in the histograms of `columns_by_process`, with bands that are fitted to `band_columns`."""
    settings = SearchSettings(mass=mass_column)
    bands = make_bands(settings, label, **band_columns)
    histograms = {}
    for process, columns in columns_by_process.items():
        band_indices = bands(columns["score"], columns["mass"], columns["pt"], columns["identity"])
        histogram = create_empty_template(["nominal"], len(bands), settings.pt_edges, settings.mass_edges)
        histogram.fill("nominal", band_indices, columns["pt"], columns["mass"], weight=columns["weight"])
        histograms["signal", "all", process] = histogram
    metadata = TemplateMetadata({name: ROLES[name] for name in columns_by_process}, config.selection.rho_window)
    return TaggerSearch(label, TaggerTemplates(bands, histograms), metadata, settings, config.seed)


def rank_tagger(run, label, mass_column, fitted_half):
    """Return the expected results of the `TaggerOutputs` `run`.

    One half of the QCD, 0 or 1, is fitted. The other defines the bands.
    """
    test_outputs, _ = run.load_outputs(label)
    simulated = build_columns(run.events, test_outputs, mass_column)
    is_signal = np.asarray(run.events.is_signal)
    is_fitted = np.any([fold.is_test(simulated["identity"]) for fold in run.folds[fitted_half::2]], axis=0)
    processes = {
        "higgs": filter_columns(simulated, is_signal),
        "qcd": filter_columns(simulated, ~is_signal & is_fitted, weight_factor=2),
    }
    band_columns = filter_columns(simulated, ~is_signal & ~is_fitted)
    return build_search(run.config, label, mass_column, band_columns, processes).build_ranking()
