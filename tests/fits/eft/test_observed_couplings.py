"""Observed regions of κt and κg use only the measurements that the user gave."""

import numpy as np
import pytest

from higgsjet.fits.core.model import Channel, Model, Parameter, Process
from higgsjet.fits.eft.likelihood import ProfiledCouplings
from higgsjet.fits.eft.settings import EftSettings, InclusiveMeasurement
from higgsjet.fits.eft.weights import TERMS

BACKGROUND = np.array([4000.0, 400.0])
TERM_YIELDS = np.array([[100.0, 20.0], [300.0, 90.0], [350.0, 200.0]])


def compute_counts(kappa_t, kappa_g):
    return BACKGROUND + np.array([kappa_t**2, kappa_t * kappa_g, kappa_g**2]) @ TERM_YIELDS


@pytest.mark.parametrize("inclusive", [None, InclusiveMeasurement(value=4, error=0.5)])
def test_observed_likelihood_matches_closed_form_away_from_standard_model(inclusive):
    observed = compute_counts(2, 0)
    processes = [Process(term, yields, factors=[term]) for term, yields in zip(TERMS, TERM_YIELDS, strict=True)]
    channel = Channel("boosted", [*processes, Process("background", BACKGROUND)], observed)
    model = Model([channel], TERMS[0], dict.fromkeys(TERMS, Parameter(1, (-100, 100))))
    likelihood = ProfiledCouplings(model.build_workspace(), EftSettings(), inclusive)
    for kappa_t, kappa_g in (2, 0), (1.7, 0.2), (2.2, -0.1), (1.2, 0.4):
        counts = compute_counts(kappa_t, kappa_g)
        expected = 2 * np.sum(counts - observed + observed * np.log(observed / counts))
        if inclusive:
            expected += (((kappa_t + kappa_g) ** 2 - 4) / 0.5) ** 2
        assert likelihood.compute_q(kappa_t, kappa_g) == pytest.approx(expected, abs=0.1)
    assert any(interval.low < 0 < interval.high for interval in likelihood.compute_intervals("kappa_g")["68"])
