"""The template fit on hand-made histograms, against closed forms."""

import numpy as np
import pytest

from higgsjet.fits.core.model import MU
from higgsjet.fits.likelihood import COLUMNS_PER_BATCH, FitError
from higgsjet.fits.template_fit.inputs import TemplateCategory, TemplateInputs
from higgsjet.fits.template_fit.measurement import run_template_fit
from higgsjet.fits.template_fit.model import build_template_model
from higgsjet.fits.template_fit.settings import TemplateFitSettings
from higgsjet.fits.template_fit.templates import ProcessTemplate
from higgsjet.template_results import FittedAxis

LUMINOSITIES = {"2017": 40.0, "2018": 60.0}


def make_category(region, signal, background, observed=None, era="2017", relative_error=0.0):
    templates = {
        name: ProcessTemplate(np.array(yields, float), (relative_error * np.array(yields)) ** 2)
        for name, yields in {"sig": signal, "bkg": background}.items()
    }
    return TemplateCategory(region, era, templates, None if observed is None else np.array(observed, float))


def make_inputs(*categories, free=(), statistics="shared"):
    axes = {
        category.region: [FittedAxis(label="x", edges=range(len(category.templates["bkg"].yields) + 1))]
        for category in categories
    }
    settings = TemplateFitSettings(histograms=dict.fromkeys(axes, "x"), free=free, statistics=statistics)
    return TemplateInputs(settings, categories, axes, {"sig": "signal", "bkg": "minor"}, {name: name for name in free})


def test_control_region_gives_the_on_off_significance_of_li_and_ma():
    on_count = 130
    off_count = 270
    ratio = 1 / 3
    inputs = make_inputs(
        make_category("on", [20], [100], [on_count]), make_category("off", [0], [300], [off_count]), free=["bkg"]
    )
    observed = run_template_fit(inputs, LUMINOSITIES).result.observed
    total = on_count + off_count
    on_term = on_count * np.log((1 + ratio) / ratio * on_count / total)
    off_term = off_count * np.log((1 + ratio) * off_count / total)
    assert observed.z == pytest.approx(np.sqrt(2 * (on_term + off_term)), rel=1e-4)
    assert observed.mu.value == pytest.approx((on_count - ratio * off_count) / 20, rel=1e-3)
    assert observed.rates["bkg"].value == pytest.approx(0.9, rel=1e-3)


def test_bin_without_background_is_left_out_and_reported():
    output = run_template_fit(make_inputs(make_category("a", [10, 10], [100, 0], [100, 5])), LUMINOSITIES)
    assert output.result.observed.z == pytest.approx(0, abs=0.01)
    assert output.result.histograms[0].post_fit.observed == [100, None]
    assert "leaves out 1 bins of the region a without a simulated background, with 50.0%" in output.notes[0]


def test_eras_are_separate_channels_and_are_summed_in_the_histograms():
    categories = [make_category("a", [5, 10], [100, 50], [110, 60], era) for era in LUMINOSITIES]
    output = run_template_fit(make_inputs(*categories), LUMINOSITIES)
    assert len(output.models["template-fit"].model.channels) == 2
    assert output.result.luminosity == 100
    assert output.result.histograms[0].pre_fit.observed == [220, 120]
    assert output.result.histograms[0].pre_fit.backgrounds == {"bkg": [200, 100]}


def test_signal_region_without_data_gives_only_a_blinded_fit():
    inputs = make_inputs(make_category("on", [20], [100]), make_category("off", [0], [300], [360]), free=["bkg"])
    result = run_template_fit(inputs, LUMINOSITIES).result
    assert result.observed.mu is None
    assert result.histograms[0].post_fit.observed == [None]
    assert result.histograms[0].post_fit.backgrounds["bkg"] == pytest.approx([120], rel=1e-3)


def test_error_of_a_selected_signal_does_not_depend_on_its_normalisation():
    errors = []
    for scale in 1, 1000:
        category = make_category("a", [scale * 10], [100], [100], relative_error=0.1)
        model = build_template_model(make_inputs(category).select_signal(["sig"]), observed=True)
        errors.append(scale * model.best_fit.compute_error(model.likelihood.at(MU)))
    assert errors == pytest.approx([np.sqrt(100 + 10**2) / 10] * 2, rel=1e-3)


def test_data_that_the_model_cannot_describe_get_a_note():
    output = run_template_fit(make_inputs(make_category("a", [0, 0, 9], [100, 100, 100], [40, 170, 100])), LUMINOSITIES)
    assert "doesn't describe the data" in output.notes[0]


@pytest.mark.parametrize(
    ("category", "message"),
    [(make_category("a", [10], [100]), "don't determine μ"), (make_category("a", [0, 5], [100, 0]), "no signal is in")],
)
def test_undetermined_signal_strength_is_an_error(category, message):
    with pytest.raises(FitError, match=message):
        run_template_fit(make_inputs(category, free=["bkg"]), LUMINOSITIES)


def test_systematic_is_split_into_a_rate_and_a_shape_that_reproduce_it():
    sides = np.array([[12.0, 33.0], [0.0, 0.0]])
    process = ProcessTemplate(np.array([10.0, 30.0]), np.ones(2), {"a": sides}).build_process("p", [])
    up_rate, down_rate = process.rates["systematic a"]
    assert up_rate * process.shapes["systematic a"][0] == pytest.approx(sides[0])
    assert 0 < down_rate < 0.01


def test_post_fit_uncertainty_equals_closed_form_in_more_bins_than_one_batch():
    background = np.linspace(50, 150, COLUMNS_PER_BATCH + 10)
    category = make_category("a", 0.1 * background, background, relative_error=0.1)
    model = build_template_model(make_inputs(category), observed=False)
    fit = model.likelihood.fit(model.likelihood.data, {MU: 0})
    post_fit = model.project_prediction("a", fit)
    prior_variance = (0.1**2 * (1 + 0.1**2) / 1.1**2) * background**2
    assert model.project_prediction("a").error == pytest.approx(np.sqrt(prior_variance))
    assert post_fit.error == pytest.approx((1 / prior_variance + 1 / post_fit.processes["bkg"]) ** -0.5)
