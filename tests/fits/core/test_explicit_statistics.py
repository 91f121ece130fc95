"""A datacard's explicit parameters for the simulation's statistics, against pyhf's staterror."""

import numpy as np
import pyhf
import pytest
from datacards import Datacard

from higgsjet.fits.core.combine import build_datacard
from higgsjet.fits.core.model import MU, Channel, Model, Process
from higgsjet.fits.core.root_histograms import write_histogram_stacks


def test_bin_with_much_signal_follows_pyhf_and_the_others_keep_their_errors(tmp_path):
    signal = Process("signal", np.array([1.0, 4, 20]), [MU], errors=np.array([0.5, 1, 2]))
    background = Process("qcd", np.array([400.0, 200, 20]), errors=np.array([10.0, 7, 3]))
    model = Model([Channel("region", [signal, background], np.array([400.0, 200, 40]), shares_statistics=True)], MU)
    card = build_datacard(model, "shapes.root")
    (tmp_path / "card.txt").write_text(card.text)
    write_histogram_stacks(tmp_path / card.shapes_file, card.histograms)
    datacard = Datacard(tmp_path / "card.txt")
    assert datacard.groups == {"simulation_statistics": ["statistics_region_bin2"]}
    assert datacard.sum_variances() == pytest.approx([100.25, 50, 0])

    pyhf_model = pyhf.Workspace(model.build_workspace()).model()
    width = pyhf_model.config.param_set("statistics region").width()[2]
    for pull in -1, 1:
        expected = pyhf_model.expected_actualdata([2, 1, 1, 1 + pull * width])
        assert datacard.compute_expected({"r": 2, "statistics_region_bin2": pull}) == pytest.approx(expected)
