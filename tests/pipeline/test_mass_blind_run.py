"""The mass-blind tagger in a run: from files with a stored b-tag to a fit of the regressed mass, with collisions."""

import awkward as ak
import nano
import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

from higgsjet import pipeline
from higgsjet.analysis.features.scale_free import TRACK_SHAPES
from higgsjet.config import Config, load_config
from higgsjet.errors import UserError
from higgsjet.files import read_histograms
from higgsjet.models.store import read_card
from higgsjet.pipeline.resolve.samples import resolve_selection
from higgsjet.settings import validate_settings

BLINDED_LOW, BLINDED_HIGH = 110, 138


def is_blinded(mass):
    return (mass >= BLINDED_LOW) & (mass < BLINDED_HIGH)


def read_rows(directory, pattern):
    return pq.read_table(sorted(directory.glob(pattern))).to_pandas()


@pytest.fixture(scope="module")
def run(higgs, qcd, generate_once, tmp_path_factory):
    directory = tmp_path_factory.mktemp("mass-blind")
    singlets = generate_once("singlet-bb", 300).events
    parts = {"signal": higgs.events[:700], "background": qcd.events, "training": singlets}
    # The weights are equal, since a few large ones would dominate the AUC of so small a sample.
    files = {
        role: nano.build_branches(events, "jets-only") | {"genWeight": np.ones(len(events))}
        for role, events in parts.items()
    }
    samples = {
        role: {"role": role, "files": nano.write_events(directory / f"{role}.root", branches), "cross_section": 1}
        for role, branches in files.items()
    }
    data = nano.write_events(directory / "data.root", files["background"], without=["genWeight", "GenPart"])
    settings = {
        "samples": samples | {"data": {"role": "data", "files": data}},
        "selection": {"b_tag": nano.TAG},
        "corrections": {"jets": {"mass_scale": [1, 1.02, 0.98]}},
        "taggers": ["mass-blind"],
        "k_fold": True,
        "training": {"parts": 3, "mass_blind": {"width": 8, "batch_size": 16, "epochs": 12, "learning_rate": 0.02}},
        "histograms": {"fine": {"column": "regressed_mass", "bins": [0, BLINDED_LOW, BLINDED_HIGH, 400]}},
        "fit": {"mass": "regressed_mass", "replicas": 20},
        "figures": ["mass"],
    }
    return directory, pipeline.run(validate_settings(Config, settings, "test"), directory / "run", workers=1)


@pytest.mark.slow
def test_network_learns_from_singlets_that_enter_no_result(run):
    directory, results = run
    tagger = results.taggers["mass-blind"]
    assert tagger.auc > 0.5 + 2 * tagger.auc_error and not tagger.uses_truth
    assert set(TRACK_SHAPES) < set(read_card(directory / "run/models/mass-blind.keras").images)
    assert set(results.cutflow) == {"signal", "background", "data"}
    assert not any("training" in name for name in read_histograms(directory / "run/histograms.root"))


@pytest.mark.slow
def test_regressed_mass_follows_the_variations_and_the_singlets(run):
    jets, scores = (read_rows(run[0], f"run/{kind}/*/signal/*.parquet") for kind in ("tensors", "scores"))
    is_selected = jets.correction > 0
    jets, scores = jets[is_selected], scores[is_selected]
    factor = scores.regressed_mass / jets.msd
    masses = {}
    for variation in ("nominal", "jms_up"):
        path = run[0] / f"{variation}.parquet"
        pipeline.events(run[0] / "run", path, columns="regressed_mass", variation=variation, workers=1)
        masses[variation] = pq.read_table(path).to_pandas().query("sample == 'signal'").set_index("event")
    nominal, varied = masses["nominal"].regressed_mass.align(masses["jms_up"].regressed_mass, join="inner")
    assert len(masses["nominal"]) == len(jets) and len(nominal) > 0.9 * len(jets)
    assert_allclose(varied, 1.02 * nominal, rtol=1e-6)
    assert factor.std() > 0.003
    assert jets.msd.median() > 130  # the files' masses are calibrated 10% too high
    assert scores.regressed_mass.median() == pytest.approx(125, rel=0.025)


@pytest.mark.slow
def test_data_is_blinded_in_the_regressed_mass(run):
    scores = read_rows(run[0], "run/scores/*/data/*.parquet")
    # The data are the background's events, and each is scored by the same fold's network.
    jets, simulated = (read_rows(run[0], f"run/{kind}/*/background/*.parquet") for kind in ("tensors", "scores"))
    sidebands = simulated[~is_blinded(jets.msd) & (jets.correction > 0)]
    expected = sidebands[~is_blinded(sidebands.regressed_mass)]
    assert len(expected) < len(sidebands)
    assert_allclose(scores[["test", "regressed_mass"]], expected[["test", "regressed_mass"]], rtol=1e-5)
    counts = read_histograms(run[0] / "run/histograms.root")["regions/inclusive/all/data/fine"].values()
    assert counts[1] == 0 < counts[0]


@pytest.mark.slow
def test_score_command_scores_data_and_simulation_alike(run):
    directory = run[0]
    model = directory / "run/models/mass-blind.keras"

    def score_file(name, **options):
        pipeline.score(model, [directory / f"{name}.root"], directory / "scores.parquet", workers=1, **options)
        return read_rows(directory, "scores.parquet")[["event", "msd", "score", "regressed_mass"]]

    simulated = score_file("background")
    assert score_file("data", unblind=True).equals(simulated)
    sidebands = simulated[~is_blinded(simulated.msd) & ~is_blinded(simulated.regressed_mass)]
    assert len(sidebands) < np.sum(~is_blinded(simulated.msd))
    assert_allclose(score_file("data"), sidebands, rtol=1e-5)


@pytest.mark.slow
def test_model_with_impact_parameters_refuses_a_file_without(run, higgs):
    directory = run[0]
    events = higgs.events[:20]
    bare = nano.build_branches(ak.with_field(events, ak.without_field(events.PFCands, "d0"), "PFCands"), "jets-only")
    with pytest.raises(UserError, match=r"bare\.root has no impact parameters"):
        pipeline.score(
            directory / "run/models/mass-blind.keras",
            [nano.write_events(directory / "bare.root", bare)],
            directory / "x.parquet",
        )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"taggers": ["mass-blind"]}, "add singlet-bb"),
        ({"fit": {"mass": "regressed_mass"}}, "list mass-blind under taggers and set k_fold"),
        ({"training": {"reweighting": {"taggers": ["two-streams"]}}}, "did you mean 'two-stream'"),
        ({"search": {"taggers": {"beta3": {"mass": "regressed_mass"}}}}, "list mass-blind under taggers"),
        ({"search": {"taggers": {"mass-bind": {}}}}, "did you mean 'mass-blind'"),
        ({"search": {"taggers": {"n2": {"working_point": 0, "scale_factors": [{"eras": ["2016"]}]}}}}, "unknown era"),
        ({"training": {"reweighting": {"columns": ["msd"]}}}, "one entry for each of columns"),
    ],
)
def test_mistakes_are_rejected_in_the_config(settings, message):
    with pytest.raises(UserError, match=message):
        validate_settings(Config, settings, "test")


def test_singlets_are_only_simulated_for_a_network_that_needs_them():
    assert "singlet-bb" in resolve_selection(load_config("search")).samples
    assert "singlet-bb" not in resolve_selection(load_config("search", taggers=["particles"])).samples
    reweighted_config = load_config(
        "search", taggers=["particles"], training={"reweighting": {"taggers": ["particles"]}}
    )
    assert "singlet-bb" in resolve_selection(reweighted_config).samples
