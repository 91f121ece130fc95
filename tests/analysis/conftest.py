"""Fixtures for the tests of `higgsjet.analysis`."""

import awkward as ak
import numpy as np
import pytest

from higgsjet.analysis.events import build_events
from higgsjet.analysis.selections.double_b import DoubleBSelection


def build_collection(rows, field_names, **constant_fields):
    """Return one event's massless objects, from tuples of the `field_names`."""
    columns = dict(zip(field_names, np.array(rows, float).T, strict=True))
    return ak.unflatten(ak.zip(columns | {"mass": 0.0} | constant_fields), [len(rows)])


@pytest.fixture(scope="session")
def build_event():
    """Return a function that builds an array of one event.

    Its particles are (pt, eta, phi, charge) or (pt, eta, phi, charge, pdgId) tuples, and its generator-level particles
    are (pt, eta, phi, pdgId) tuples.
    """

    def build_single_event(particles, truth, status):
        field_names = ("pt", "eta", "phi", "charge", "pdgId")[: len(particles[0])]
        return build_events(
            build_collection(particles, field_names),
            build_collection(truth, ("pt", "eta", "phi", "pdgId"), status=status),
        )

    return build_single_event


@pytest.fixture(scope="session")
def transform_events():
    """Return a function that applies a transformation to both the particles and the truth of events."""

    def apply_transformation(events, transform):
        return ak.zip({name: transform(events[name]) for name in events.fields}, depth_limit=1)

    return apply_transformation


@pytest.fixture(scope="session")
def selected_higgs(higgs_events):
    """Return the result of the default double-b selection on `higgs_events`."""
    return DoubleBSelection().select_candidates(higgs_events)
