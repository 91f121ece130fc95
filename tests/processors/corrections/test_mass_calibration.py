"""The mass scale and resolution, on each kind of fitted mass."""

from pathlib import Path

import numpy as np
import pytest
import toy
from numpy.testing import assert_allclose
from toy_jets import OPEN_SELECTION, build_collection, run_sample

from higgsjet.errors import UserError
from higgsjet.models import scoring
from higgsjet.processors.histograms import HistogramFiller
from higgsjet.processors.score import score_shard
from higgsjet.processors.shard_format import iter_row_groups
from higgsjet.processors.shards import read_shard

pytestmark = pytest.mark.usefixtures("empty_working_directory")


MASS_SOURCE = """
def from_branch(events, jet):
    return jet.regressed
def from_raw_mass(events, jet):
    return jet.mass * (1 - jet.rawFactor) * jet.massCorr
"""


@pytest.mark.parametrize("column", ["msd", "FatJet_regressed", "from_branch", "from_raw_mass"])
def test_mass_scale_and_resolution_apply_once_to_the_fitted_mass(column):
    count = 3000
    rng = np.random.default_rng(1)
    masses = rng.normal(120, 6, (3, count))
    fields = {"msoftdrop": masses[0], "regressed": masses[1], "mass": masses[2], "massCorr": masses[1] / masses[2]}
    branches = toy.make_events(count, 1, pt=600, eta=rng.uniform(-0.1, 0.1, count), phi=0, **fields)
    # Two massless subjets with an invariant mass of 120 GeV.
    subjet_eta = np.arcsinh(120 / 600) * np.array([1, -1])
    branches["SubGenJetAK8"] = build_collection(count, pt=[300.0, 300.0], eta=subjet_eta, phi=0.0, mass=0.0)
    branches["GenJetAK8"] = build_collection(count, pt=[600.0], eta=0.0, phi=0.0, mass=125.0)
    jets = {"mass_scale": [1, 1.02, 0.98], "mass_resolution": 0.05, "mass_resolution_factor": [1, 1.3, 0.8]}
    settings = {"fit": {"mass": column}, "corrections": {"jets": jets | {"energy_error": 0.03}}}
    rows = run_sample(branches, [column], MASS_SOURCE, **settings)
    measured = masses[0] if column == "msd" else masses[1]
    assert_allclose([rows[column], rows[f"{column}:jes_up"]], [measured, measured])
    assert_allclose(rows[f"{column}:jms_up"], 1.02 * measured)
    is_matched = abs(measured - 120) < 3 * 6
    assert_allclose(rows[f"{column}:jmr_down"], np.where(is_matched, 120 + 0.8 * (measured - 120), measured))
    assert np.std(rows[f"{column}:jmr_up"]) == pytest.approx(1.3 * 6, rel=0.04)


def test_without_generated_jets_a_factor_below_1_narrows_around_the_boson_mass():
    branches = toy.make_events(3, 1, eta=0, phi=0, msoftdrop=[115, 130, 60])
    particles = {"pt": [600.0], "eta": 0.1, "phi": 0.0, "mass": 125.0, "pdgId": 25, "statusFlags": 1 << 13}
    jets = {"mass_resolution": 0.08, "mass_resolution_factor": [0.9, 1, 0.8]}
    rows = run_sample(branches | {"GenPart": build_collection(3, **particles)}, corrections={"jets": jets})
    assert_allclose([rows.msd, rows["msd:jmr_down"]], [[116, 129.5, 60], [117, 129, 60]])
    assert_allclose(rows["mass_offset:jmr_down"], [25, 25, 0])


def test_factor_below_1_narrows_the_mass_that_a_network_regresses(monkeypatch):
    soft_drop_mass = np.array([110.0, 135.0])
    regressed_mass = np.array([130.0, 120.0])
    branches = toy.make_events(2, 1, eta=0, phi=0, msoftdrop=soft_drop_mass)
    particles = {"pt": [600.0], "eta": 0.1, "phi": 0.0, "mass": 125.0, "pdgId": 25, "statusFlags": 1 << 13}
    jets = {"mass_scale": [1, 1.02, 0.98], "mass_resolution": 0.08, "mass_resolution_factor": [1, 1.2, 0.8]}
    run_sample(branches | {"GenPart": build_collection(2, **particles)}, corrections={"jets": jets})
    model = toy.make_config(selection=OPEN_SELECTION, corrections={"jets": jets}).build_selection_plan("bkg").model
    network_outputs = np.column_stack([np.ones(2), np.log(regressed_mass / soft_drop_mass)])
    monkeypatch.setattr(scoring, "load_network", lambda path: None)
    monkeypatch.setattr(scoring, "compute_outputs", lambda network, candidates, features: network_outputs)
    shard = next(Path("out").glob("tensors/*/bkg/*.parquet"))
    score_shard(shard, "bkg", {Path("scores-0.parquet"): scoring.ModelScorer(Path("model"), ["msd"])})
    (rows,) = iter_row_groups([shard], [[read_shard(Path("scores-0.parquet"))]])
    table = HistogramFiller({}, model).build_table(rows)
    assert_allclose(table.apply_variation("jmr_down")["regressed_mass"], [129, 121])
    assert_allclose(table.apply_variation("jms_up")["regressed_mass"], 1.02 * regressed_mass)


def test_factor_below_1_without_generator_information_is_an_error():
    jets = {"mass_resolution": 0.08, "mass_resolution_factor": [1, 1.2, 0.8]}
    with pytest.raises(UserError, match=r"bkg\.root.*mass_resolution_factor below 1 needs"):
        run_sample(toy.make_events(3, 1), corrections={"jets": jets})
