"""The results that only the search's figures need: the model in a blinded window, and Z at other luminosities."""

from dataclasses import replace

import numpy as np
import pytest
from search_helpers import MEDIUM, build_search, get_nominal_yields
from toy_search import METADATA, SMALL, Toy

from higgsjet.fits.core.task_runner import IN_PROCESS
from higgsjet.fits.search.blinded_window import fill_blinded_window
from higgsjet.fits.search.luminosity_projection import project_significance
from higgsjet.fits.search.tagger_search import TaggerSearch

WINDOW = (107, 137)


@pytest.mark.slow
def test_the_blinded_window_has_the_true_qcd_and_the_nominal_signal():
    toy = Toy(MEDIUM)
    templates = toy.build_templates(np.random.default_rng(1))
    search = TaggerSearch("toy", templates, replace(METADATA, blinded=WINDOW), MEDIUM, 1)
    measurement = search.observed_fit.build_measurement()
    fill_blinded_window(measurement, search.observed_fit.model, search.category_inputs, WINDOW)
    true_qcd = toy.compute_qcd_yields(templates.bands)
    signal = get_nominal_yields(templates, "higgs")
    window = slice(6, 9)
    for band in 0, 1:
        summed = measurement.projections[f"post-fit band {band}"]
        assert summed.observed[window] == [None] * 3
        assert summed.qcd[window] == pytest.approx(true_qcd[band, :, window].sum(axis=0), rel=0.03)
        assert summed.simulated["higgs"][window] == pytest.approx(signal[band, :, window].sum(axis=0))
        last_pt_bin = measurement.pt_bins[-1].bands[band]
        assert last_pt_bin.qcd[window] == pytest.approx(true_qcd[band, -1, window], rel=0.03)
        assert last_pt_bin.simulated["higgs"][window] == pytest.approx(signal[band, -1, window])


@pytest.mark.slow
def test_the_projected_significance_is_that_of_a_search_with_that_luminosity():
    toy = Toy(SMALL)
    search = build_search(toy, mu=None)
    points = project_significance(
        search.compute_significances, search.category_inputs, search.build_ranking(), 100, IN_PROCESS
    )
    assert [point.luminosity for point in points] == [30, 100, 300, 1000, 3000]
    larger_toy = replace(toy, qcd_count=10 * toy.qcd_count, higgs_count=10 * toy.higgs_count)
    expected = build_search(larger_toy, mu=None).build_ranking()
    assert points[3].z == pytest.approx(expected.z.value, rel=0.01)
    assert points[3].known_z == pytest.approx(expected.known_z.value, rel=0.01)
