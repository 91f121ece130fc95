"""The calibration in whole runs, and the use of its file by a search."""

import json
from contextlib import chdir
from pathlib import Path

import calibration_pulls
import correctionlib
import manual
import numpy as np
import pyhf
import pytest
import template_toy
import toy
import yaml
from calibration_pulls import INJECTED
from datacards import Datacard
from numpy.testing import assert_allclose
from template_toy import make_calibration_config, run_calibration

from higgsjet.commands.hepdata import hepdata
from higgsjet.errors import UserError
from higgsjet.fits.likelihood import Likelihood
from higgsjet.template_results import CalibrationResult

FILE = "out/calibration/scale_factors.json"
pytestmark = pytest.mark.filterwarnings("ignore:::pyhf")


def get_result(results):
    return CalibrationResult.model_validate(results.fits["calibration"])


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("calibration")):
        yield template_toy.write_calibration_samples()


@pytest.fixture(scope="module")
def result(samples):
    """The result of the manual's example."""
    example = yaml.safe_load(manual.list_code_blocks(manual.ROOT / "docs/calibration.md", "yaml")[0])
    return get_result(run_calibration(samples, until="report", calibration=example["calibration"]))


@pytest.mark.slow
def test_file_has_the_injected_factors_within_its_errors(result):
    corrections = correctionlib.CorrectionSet.from_file(FILE)
    assert set(corrections) == {"tagger_efficiency", "mass_scale", "mass_resolution"}
    for name, correction in corrections.items():
        down, nominal, up = (correction.evaluate(np.array([300.0, 2000.0]), side) for side in ("down", "nominal", "up"))
        assert_allclose(nominal, [pt_bin.factors[name].value for pt_bin in result.bins])
        assert_allclose(np.transpose([down, up]), [pt_bin.factors[name].intervals["68"] for pt_bin in result.bins])
        assert (abs(nominal - getattr(INJECTED, name)) < 3 * (up - down) / 2).all()
        assert (up - down < 0.15).all()


@pytest.mark.slow
def test_workspace_and_datacard_have_the_same_model(result):
    spec = json.loads(Path("out/workspaces/calibration.json").read_text())
    likelihood = Likelihood(spec)
    model = pyhf.Workspace(spec).model()
    expected = likelihood.compute_expected(likelihood.start)
    assert_allclose(np.sort(model.expected_actualdata(model.config.suggested_init())), np.sort(expected))
    card = Datacard(Path("out/combine/calibration.txt"))
    values = likelihood.replace_values(likelihood.start, {"odds ratio 450-600": 2, "mass scale 600-1200": 0.02})
    actual = card.compute_expected({"odds_ratio_450_600": 2, "mass_scale_600_1200": 0.02})
    assert_allclose(actual, likelihood.compute_expected(values), rtol=1e-3)


@pytest.mark.slow
def test_figures_tables_and_hepdata_show_the_factors(result):
    from higgsjet.pipeline.reading import read_run
    from higgsjet.report.page import list_drawings

    scales = [pt_bin.mass_scale.value for pt_bin in result.bins]
    assert "<h2>The calibration</h2>" in Path("out/report.html").read_text(encoding="utf-8")
    assert_allclose(np.genfromtxt("out/tables/calibration.csv", delimiter=",", names=True)["mass_scale"], scales, 1e-5)
    figure = list_drawings(read_run(Path("out")), "calibration")["calibration/top/scale-factors"]()
    assert_allclose(figure.axes[1].containers[0].lines[0].get_xydata()[:, 1], scales)
    assert hepdata("out", "submission.tar.gz", energy=13_000) == 1 + 3 + 4


@pytest.mark.slow
def test_blinded_bins_are_not_fitted(samples, result):
    blinded = get_result(run_calibration(samples, out="blinded", collisions={"window": [112, 138]}))
    observed = blinded.bins[0].histograms["pass"].post_fit.observed
    assert observed == [*result.bins[0].histograms["pass"].post_fit.observed[:12], *[None] * 4]
    hidden_count = sum(result.bins[0].histograms["fail"].post_fit.observed[12:])
    predicted = sum(sum(bins[12:]) for bins in blinded.bins[0].histograms["fail"].post_fit.backgrounds.values())
    assert predicted == pytest.approx(hidden_count, rel=0.25)
    efficiency = blinded.bins[0].tagger_efficiency
    assert abs(efficiency.value - INJECTED.tagger_efficiency[0]) < 3 * efficiency.error


def make_higgs_events(rng, event_count, truth):
    """Return the toy probes with their peak moved to 125 GeV."""
    jets = calibration_pulls.generate_probes(rng, event_count, truth)
    return template_toy.make_jet_events(jets._replace(mass=jets.mass * 125 / calibration_pulls.PEAK), 0)


@pytest.mark.slow
def test_search_that_reads_the_file_describes_a_signal_with_the_injected_factors(result):
    rng = np.random.default_rng(5)
    signal_count = 10_000
    qcd_count = 50_000
    qcd, simulated_qcd = (calibration_pulls.generate_background(rng, qcd_count, INJECTED) for _ in range(2))
    toy.write_events("qcd.root", template_toy.make_jet_events(simulated_qcd, 1))
    toy.write_events("higgs.root", make_higgs_events(rng, 4 * signal_count, calibration_pulls.Truth()))
    parts = [make_higgs_events(rng, signal_count, INJECTED), template_toy.make_jet_events(qcd, 0)]
    template_toy.write_data("search_data.root", parts)
    search_samples = {
        "sig": {"role": "signal", "files": "higgs.root", "cross_section": signal_count / toy.EVENTS_PER_PB},
        "bkg": {"role": "background", "files": "qcd.root", "cross_section": qcd_count / toy.EVENTS_PER_PB},
        "data": {"role": "data", "files": "search_data.root"},
    }
    search = {
        "method": "pass-fail",
        "pt_edges": [450, 600, 1200],
        "taggers": {"FatJet_mine": {"working_point": calibration_pulls.WORKING_POINT}},
        "rate_error": 0,
        "scan_masses": [],
        "toys": 10,
        "replicas": 5,
    }
    measurements = [
        toy.run_analysis(
            search_samples, "search", search=search | changes, collisions={"unblind": True}
        ).search.measurement
        for changes in ({"scale_factors": FILE}, {})
    ]
    calibrated, uncalibrated = measurements
    assert calibrated.withheld is None
    assert abs(calibrated.mu.value - 1) < 3 * calibrated.mu.error < 0.2
    assert uncalibrated.withheld


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"region": "tpo"}, "calibration.region: unknown region 'tpo'"),
        ({"probe": "data"}, "calibration.probe: unknown simulated process 'data'"),
        ({"pt_edges": [300, 600]}, "calibration.pt_edges starts below selection.jets.min_pt"),
        ({"eras": ["2018"]}, "calibration.eras: unknown era with data '2018'"),
        ({"mass": "mass"}, "the region top is blinded in msd"),
    ],
)
def test_invalid_section_is_an_error_that_names_its_key(changes, message):
    with pytest.raises(UserError, match=message):
        make_calibration_config({"w": {"role": "minor", "files": "w.root"}} | toy.DATA, changes, collisions={})


def test_calibration_without_data_is_an_error():
    with pytest.raises(UserError, match="calibration needs a sample with the role data in the region top"):
        make_calibration_config({"w": {"role": "minor", "files": "w.root"}})
