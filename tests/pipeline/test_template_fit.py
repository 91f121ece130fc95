"""The template fit in whole runs: against cabinetry, in its exports and reports, and while blinded."""

import json
import tarfile
from contextlib import chdir
from pathlib import Path

import manual
import numpy as np
import pyhf
import pytest
import template_toy
import toy
import yaml
from datacards import Datacard
from numpy.testing import assert_allclose
from template_toy import TEMPLATE_FIT, run_template_fit

from higgsjet.commands.hepdata import hepdata
from higgsjet.errors import UserError
from higgsjet.fits.likelihood import Likelihood
from higgsjet.template_results import TemplateFitResult

pytestmark = pytest.mark.filterwarnings("ignore:::cabinetry", "ignore:::pyhf")


def get_result(results):
    return TemplateFitResult.model_validate(results.fits["template_fit"])


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("template_fit")
    with chdir(directory):
        yield directory


@pytest.fixture(scope="module")
def toy_samples(directory):
    return template_toy.write_template_samples()


@pytest.fixture(scope="module")
def result(toy_samples):
    return get_result(run_template_fit(toy_samples[0], until="report"))


@pytest.mark.slow
def test_results_equal_those_of_cabinetry_from_the_same_events(toy_samples, result):
    import cabinetry

    model, data = cabinetry.model_utils.model_and_data(
        template_toy.build_cabinetry_workspace(toy_samples[1], "ntuples")
    )
    try:
        fit = cabinetry.fit.fit(model, data, strategy=1, tolerance=1e-3)
    finally:
        pyhf.set_backend("numpy", "scipy")  # cabinetry switches pyhf to Minuit
    observed = result.observed
    actual = {
        "mu": (observed.mu.value, observed.mu.error),
        "tt": (observed.rates["tt"].value, observed.rates["tt"].error),
    }
    actual |= {
        nuisance.name.replace("lumi", "lumi_rate"): (nuisance.pull, nuisance.error) for nuisance in observed.nuisances
    }
    assert len(actual) == 5
    for name, (value, error) in actual.items():
        index = fit.labels.index(name)
        assert value == pytest.approx(fit.bestfit[index], abs=0.01 * error), name
        assert error == pytest.approx(fit.uncertainty[index], rel=0.03), name
    workspace = pyhf.Workspace(json.loads(Path("out/workspaces/template-fit.json").read_text()))
    assert workspace.model().config.npars == model.config.npars


@pytest.mark.slow
def test_injected_rates_are_recovered(result):
    for estimate, name in (result.observed.mu, "sig"), (result.observed.rates["tt"], "tt"):
        assert abs(estimate.value - template_toy.TRUE_FACTORS[name]) < 3 * estimate.error
    assert result.observed.p_value > 0.01
    assert result.expected.mu.value == pytest.approx(1, abs=1e-3)


@pytest.mark.slow
def test_datacard_has_the_expected_events_of_the_workspace(result):
    likelihood = Likelihood(json.loads(Path("out/workspaces/template-fit.json").read_text()))
    card = Datacard(Path("out/combine/template-fit.txt"))
    assert_allclose(card.read_observed(), likelihood.data.counts)
    values = likelihood.replace_values(likelihood.start, {"mu": 2, "free rate of tt": 1.4, "systematic shower": -1})
    expected = likelihood.compute_expected(values)
    assert_allclose(card.compute_expected({"r": 2, "free_rate_of_tt": 1.4, "shower": -1}), expected, rtol=1e-5)


@pytest.mark.slow
def test_figures_tables_and_hepdata_show_the_fit(result):
    from higgsjet.pipeline.reading import read_run
    from higgsjet.report.page import list_drawings

    assert "<h2>The template fit</h2>" in Path("out/report.html").read_text(encoding="utf-8")
    assert "Rate of tt" in Path("out/tables/template-fit.tex").read_text()
    figure = list_drawings(read_run(Path("out")), "template-fit")["template-fit/signal/post-fit"]()
    high_pt_counts = result.histograms[0].post_fit.observed[1::2]
    assert_allclose(figure.axes[1].containers[0].lines[0].get_xydata()[:, 1], high_pt_counts)
    hepdata("out", "submission.tar.gz", energy=13_000)
    with tarfile.open("submission.tar.gz") as archive:
        table = yaml.safe_load(archive.extractfile("template_fit_histogram_1.yaml"))
    score_axis, pt_axis = table["independent_variables"]
    assert (score_axis["values"][3], pt_axis["values"][3]) == ({"low": 0, "high": 1}, {"low": 550, "high": 3000})
    assert table["dependent_variables"][0]["values"][3]["value"] == high_pt_counts[1]


@pytest.mark.slow
def test_blinded_fit_compares_the_sidebands_and_gives_no_signal_strength(toy_samples, result):
    samples, branches = toy_samples
    blinded = get_result(run_template_fit(samples, out="blinded", collisions={}))
    observed = blinded.observed
    assert (observed.source, observed.mu, observed.z, observed.upper_limit) == ("blinded collisions", None, None, None)
    assert observed.p_value > 0.01
    assert blinded.expected == result.expected
    mass = np.asarray(branches["data"]["FatJet"].msoftdrop[:, 0])
    is_visible = toy.apply_default_selection(branches["data"]) & ((mass < 110) | (mass >= 138))
    assert sum(blinded.histograms[0].post_fit.observed) == np.sum(is_visible & (branches["data"]["nMuon"] == 0))
    top = blinded.histograms[1].post_fit
    assert [count is None for count in top.observed] == [False, False, True, False, False]
    assert top.backgrounds["tt"][2] == pytest.approx(result.histograms[1].post_fit.backgrounds["tt"][2], rel=0.1)
    workspace = json.loads(Path("blinded/workspaces/template-fit.json").read_text())
    assert workspace == json.loads(Path("out/workspaces/template-fit-expected.json").read_text())


@pytest.mark.slow
def test_region_that_is_blinded_in_its_score_hides_those_bins_and_leaves_the_control_region(toy_samples, result):
    regions = TEMPLATE_FIT["regions"]
    regions = {
        "signal": regions["signal"] | {"blind": {"FatJet_mine": [1.5, None]}},
        "top": regions["top"] | {"blind": {}},
    }
    blinded = get_result(run_template_fit(toy_samples[0], out="blinded", regions=regions, collisions={}))
    assert blinded.observed.mu is None
    assert blinded.histograms[0].post_fit.observed == [*result.histograms[0].post_fit.observed[:4], *[None] * 4]
    assert blinded.histograms[1].post_fit.observed == result.histograms[1].post_fit.observed


SAMPLES = {"qcd": {"role": "background", "files": "a.root"}, "tt": {"role": "minor", "files": "b.root"}}


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"histograms": {"sginal": "score"}}, "template_fit.histograms: unknown region 'sginal'"),
        ({"histograms": {"signal": "scor"}}, "template_fit.histograms.signal: unknown histogram 'scor'"),
        ({"histograms": {"signal": "score"}, "free": "sig"}, "template_fit.free: unknown background process 'sig'"),
        ({"histograms": {}}, "template_fit.histograms: Dictionary should have at least 1 item"),
    ],
)
def test_invalid_section_is_an_error_that_names_its_key(section, message):
    with pytest.raises(UserError, match=message):
        toy.make_config(SAMPLES, **TEMPLATE_FIT | {"template_fit": section})


def test_histogram_of_objects_is_refused():
    histograms = TEMPLATE_FIT["histograms"] | {"jet_mass": {"column": "Jet.mass", "bins": [0, 10, 50]}}
    with pytest.raises(UserError, match=r"template_fit\.histograms\.top.* is a list in each event"):
        toy.make_config(SAMPLES, **TEMPLATE_FIT | {"histograms": histograms})


def test_too_many_bins_are_refused():
    histograms = TEMPLATE_FIT["histograms"] | {"jet_mass": {"column": "msd", "bins": 5000, "range": [40, 240]}}
    with pytest.raises(UserError, match="5,008 bins, and the limit is 5,000"):
        toy.make_config(SAMPLES, **TEMPLATE_FIT | {"histograms": histograms})


@pytest.mark.slow
def test_example_of_the_manual_gives_a_limit(toy_samples):
    example = yaml.safe_load(manual.list_code_blocks(manual.ROOT / "docs/template-fit.md", "yaml")[0])
    settings = example | {"samples": toy_samples[0], "out": "example"}
    assert 0 < get_result(toy.run_analysis(**settings)).expected.expected_limits[2] < 1
