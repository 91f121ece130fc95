"""Fixtures of the processors' tests. Plain NanoAOD has stored jets and no particles."""

import awkward as ak
import nano
import numpy as np
import pytest
from single_sample import run_file


@pytest.fixture
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def plain_branches(higgs):
    return nano.build_branches(higgs.events[:400], "plain")


@pytest.fixture(scope="session")
def plain_file(plain_branches, tmp_path_factory):
    return nano.write_events(tmp_path_factory.mktemp("nano") / "plain.root", plain_branches)


@pytest.fixture(scope="session")
def plain_output(plain_file, tmp_path_factory):
    """Return the output of a run on `plain_file` with the default settings."""
    return run_file(plain_file, tmp_path_factory.mktemp("plain-run"))


@pytest.fixture(scope="session")
def plain_candidates(plain_branches):
    """Return each event's candidate or None, from an independent implementation of the cut-based selection."""
    jets = plain_branches["FatJet"]
    jet = ak.firsts(jets[(jets.pt > 450) & (abs(jets.eta) <= 2.5) & (jets.btagHbb > nano.TAG["working_point"])])
    rho = 2 * np.log((jet.msoftdrop + 1e-9) / jet.pt)
    return jet.mask[(rho > -6) & (rho < -2.1) & (jet.n2b1 > 0) & (jet.n2b1 <= 0.4)]


@pytest.fixture(scope="session")
def has_plain_candidate(plain_candidates):
    return ~ak.to_numpy(ak.is_none(plain_candidates))
