"""Builders that the tests of the search share. The toy itself is in benchmarks/toy_search.py."""

from dataclasses import replace

import numpy as np
from toy_search import METADATA, SMALL

from higgsjet.fits.core import inference
from higgsjet.fits.core.model import MU
from higgsjet.fits.search.settings import SearchSettings
from higgsjet.fits.search.tagger_search import TaggerSearch

KEY = ("signal", "all")
"""The toy's default region and era."""
MEDIUM = SMALL.model_copy(update={"mass_range": (47, 187), "mass_bins": 14, "order": (3, 1)})


def update_settings(settings, **changes):
    """Return a validated copy of `settings` with `changes`."""
    return SearchSettings(**settings.model_dump() | changes)


def build_search(toy, seed=1, **truth):
    """Return the search on templates that are drawn with `seed`. `truth` goes to `Toy.build_templates`."""
    templates = toy.build_templates(np.random.default_rng(seed), **truth)
    return TaggerSearch("toy", templates, METADATA, toy.settings, seed)


def get_nominal_yields(templates, process):
    return templates.histograms[*KEY, process].values()[0]


def replace_histogram(templates, process, histogram):
    return replace(templates, histograms={**templates.histograms, (*KEY, process): histogram})


def get_fitted_mu(observed_fit):
    return observed_fit.best_fit.values[observed_fit.model.likelihood.at(MU)]


def compute_signed_z(observed_fit):
    return inference.compute_signed_root(observed_fit.model.likelihood, observed_fit.data, observed_fit.best_fit)
