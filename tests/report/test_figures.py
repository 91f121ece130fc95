"""The figures draw the stored values. The tests inspect matplotlib's artists, and render nothing."""

import numpy as np
import pytest
import synthetic_run
from matplotlib.patches import StepPatch
from numpy.testing import assert_allclose
from synthetic_run import BLINDED_WINDOW, MASS_COUNTS, SEARCH_TAGGER, TAGGER_EFFICIENCY, build_run

from higgsjet.errors import UserError
from higgsjet.fits.scan.records import PointResult, ScanResult
from higgsjet.report.catalogue import FIGURES
from higgsjet.report.comparison import draw_comparison
from higgsjet.report.control import draw_control_plot

BACKGROUND_COUNTS = np.add(MASS_COUNTS["qcd"], MASS_COUNTS["z"])


@pytest.fixture
def run():
    return build_run()


def draw_axes(run, figure_name):
    """Return the axes of a figure of the catalogue, without its header and footer."""
    return FIGURES[figure_name].load_function()(run).axes


def list_steps(ax):
    return [patch for patch in ax.patches if isinstance(patch, StepPatch)]


def get_step_data(ax, label):
    (step,) = [step for step in list_steps(ax) if step.get_label() == label]
    return step.get_data()


def get_error_bars(ax, label=None):
    """Return the (x, y) of the points with `label`, or of the first ones, and the ends of their error bars."""
    container = next(container for container in ax.containers if label in (None, container.get_label()))
    line, _, (bars, *_) = container.lines
    return line.get_xydata(), bars.get_segments()


def test_the_roc_figure_has_each_curve_in_the_configured_order():
    run = build_run(tagger_labels={"color-ring": "Ring", "lund-cnn": "Lund"})
    (ax,) = draw_axes(run, "roc")
    assert [line.get_label() for line in ax.lines] == ["Ring: AUC 0.744 ± 0.009", "Lund: AUC 0.784 ± 0.009", "chance"]
    expected = run.results.taggers["color-ring"].roc
    assert_allclose(ax.lines[0].get_data(), [expected.x, expected.y])
    assert ax.lines[0].get_color() == run.metadata.tagger_colours["color-ring"]


def test_the_gain_figure_marks_the_chosen_cut(run):
    (ax,) = draw_axes(run, "sic")
    expected = run.results.taggers["lund-cnn"]
    assert_allclose(ax.lines[0].get_data(), [expected.sic.x, expected.sic.y])
    points, (bar,) = get_error_bars(ax)
    assert_allclose(points, [[expected.signal_efficiency, expected.max_sic]])
    assert_allclose(bar[:, 1] - expected.max_sic, [-expected.max_sic_error, expected.max_sic_error])


def test_the_luminosity_curve_passes_through_the_stored_significances(run):
    (ax,) = draw_axes(run, "luminosity")
    expected = run.results.significance["baseline"]
    luminosities = [expected.luminosity_3sigma, expected.luminosity_5sigma, run.results.luminosity]
    assert_allclose(np.interp(luminosities, *ax.lines[0].get_data()), [3, 5, expected.z], rtol=1e-4)


def test_the_training_figure_marks_the_best_epoch(run):
    loss_ax, gain_ax = draw_axes(run, "training")
    (history,) = run.results.taggers["lund-cnn"].training
    assert_allclose([line.get_ydata() for line in loss_ax.lines], [history.loss, history.validation_loss])
    assert_allclose(gain_ax.lines[0].get_ydata(), history.validation_gain)
    assert gain_ax.lines[0].get_markevery() == [history.best_epoch - 1]


def test_the_mass_figure_sums_the_backgrounds_and_omits_blinded_data():
    selection_ax, tagged_ax = draw_axes(build_run(blinded=BLINDED_WINDOW), "mass")
    for ax, expected in (selection_ax, BACKGROUND_COUNTS), (tagged_ax, TAGGER_EFFICIENCY * BACKGROUND_COUNTS):
        (band,) = [step.get_data() for step in list_steps(ax) if step.get_hatch()]
        assert_allclose([band.baseline, band.values], [expected - np.sqrt(expected), expected + np.sqrt(expected)])
    points, _ = get_error_bars(selection_ax, "Data")
    assert_allclose(points[:, 1], [450, np.nan, 30])
    assert "Data" not in tagged_ax.get_legend_handles_labels()[1]


def test_the_pt_figure_has_densities_and_their_ratio_to_the_standard_model(run):
    ax, ratio_ax = draw_axes(run, "pt-spectrum")
    assert_allclose(list_steps(ax)[0].get_data().values, [20 / 100, 10 / 300])
    assert_allclose([step.get_data().values for step in list_steps(ratio_ax)], [[1, 1], [1.5, 4]])


def test_the_post_fit_figure_stacks_the_backgrounds_and_subtracts_them(run):
    ax, residual_ax = draw_axes(run, "post-fit")
    assert_allclose(get_step_data(ax, "Multijet").values, [100, 80, 70, 60, 40, 0])
    assert_allclose(get_step_data(ax, "Z + jets").values, [105, 90, 73, 60, 40, 0])
    assert_allclose(get_step_data(ax, "Background's uncertainty").values, [109, 93, 76, 62, 42, 0])
    assert_allclose(get_step_data(residual_ax, "Higgs").values, [0, 1, 6, 2, 0, np.nan])
    points, _ = get_error_bars(residual_ax, "Pseudo-data")
    assert_allclose(points[:, 1], [5, 5, 7, 1, -2, np.nan])


@pytest.mark.parametrize("figure_name", ["post-fit", "mass-scan", "impacts", "strengths", "search-eft"])
def test_a_withheld_result_is_replaced_by_its_reason(run, figure_name):
    search = synthetic_run.read_released_search()  # it has no bands, scan, strengths or couplings
    search.measurement.withheld = "a reason"
    search.measurement.nuisances = []
    run.results.search = search
    (ax,) = draw_axes(run, figure_name)
    assert [text.get_text() for text in ax.texts] == ["Withheld: a reason."]


def test_the_ranking_has_a_bar_for_each_significance(run):
    (ax,) = draw_axes(run, "ranking")
    sensitivity = run.search.ranking[SEARCH_TAGGER]
    assert_allclose([bar.get_width() for bar in ax.patches], [sensitivity.z.value, sensitivity.known_z.value])


def test_the_mass_scan_has_the_strengths_and_significances(run):
    strength_ax, significance_ax = draw_axes(run, "mass-scan")
    points, _ = get_error_bars(strength_ax)
    assert_allclose(points, [[70, -0.5], [90, 0.5], [160, 1.5]])
    assert_allclose(significance_ax.lines[0].get_ydata(), [-1, 1, 3])


def test_the_ridge_figure_has_the_simulated_band_and_the_observed_points(run):
    (ax,) = draw_axes(run, "ridge")
    assert_allclose(get_step_data(ax, "Simulation").values, [0.15, -0.05, 0.25, 0.05, 0.1, 0])
    points, _ = get_error_bars(ax, "Pseudo-data")
    assert_allclose(points[:, 1], [0.1, -0.1, 0.2, 0, 0.05, np.nan])


def test_the_sculpting_figure_has_the_spectra_before_and_after_each_cut(run):
    (ax,) = draw_axes(run, "sculpting")
    expected = run.search.ranking[SEARCH_TAGGER]
    assert_allclose(get_step_data(ax, "no cut").values, expected.spectrum)
    assert_allclose(get_error_bars(ax, "plain, χ² = 4/3")[0][:, 1], expected.plain_cut.spectrum)
    assert_allclose(get_error_bars(ax, "edge of a band, χ² = 4/3")[0][:, 1], expected.decorrelated_cut.spectrum)


def test_impacts_are_sorted_by_size(run):
    pull_ax, impact_ax = draw_axes(run, "impacts")
    nuisances = {nuisance.name: nuisance for nuisance in run.search.measurement.nuisances}
    names = [label.get_text() for label in pull_ax.get_yticklabels()]
    assert names == ["luminosity", "rate of z", "tagger efficiency", "rate of higgs"]
    points, _ = get_error_bars(pull_ax)
    assert_allclose(points[:, 0], [nuisances[name].pull for name in names])
    actual = [bars.datavalues for bars in impact_ax.containers]
    assert_allclose(actual, np.transpose([nuisances[name].impact for name in names]))


def test_blinded_impacts_are_the_expected_ones(run):
    run.search.measurement.mu = None
    _, impact_ax = draw_axes(run, "impacts")
    assert_allclose([bars.datavalues for bars in impact_ax.containers], [[0, 0, 0, -0.5], [0, 0, 0, 0.25]])


def test_strengths_have_their_asymmetric_intervals(run):
    ax, _ = draw_axes(run, "strengths")
    points, bars = get_error_bars(ax, "Pseudo-data")
    assert_allclose(points[:, 0], [1.5, 3])
    assert_allclose([bar[:, 0] for bar in bars], [[1.1, 2.1], [2.6, 3.6]])


def test_cross_sections_are_the_observed_strengths_times_the_predictions(run):
    ax, correlation_ax = draw_axes(run, "cross-sections")
    points, bars = get_error_bars(ax, "Pseudo-data")
    assert_allclose(points[:, 1], [150, 30])
    assert_allclose([bar[:, 1] for bar in bars], [[110, 210], [26, 36]])
    assert [text.get_text() for text in correlation_ax.texts] == ["1.00", "-0.25", "-0.25", "1.00"]


@pytest.mark.parametrize(("figure_name", "standard_model_x"), [("eft", 0), ("eft-kappa", 1), ("search-eft", 1)])
def test_coupling_contours_have_the_radii_of_a_two_dimensional_gaussian(run, figure_name, standard_model_x):
    ax = draw_axes(run, figure_name)[0]
    _, contours = ax.collections
    for path, expected_sigmas in zip(contours.get_paths(), (1.515, 2.448), strict=True):
        radii = np.linalg.norm(path.vertices - [standard_model_x, 0], axis=1)
        assert_allclose(radii, 0.2 * expected_sigmas, rtol=0.02)


@pytest.mark.parametrize(
    ("figure_name", "array_name", "signal_index"),
    [("average-images", "jet_image", 0), ("reweighted-images", "images", 1)],
)
def test_an_image_comparison_has_the_summed_pt_and_the_asymmetry(run, figure_name, array_name, signal_index):
    images = run.arrays[f"{figure_name}/{array_name}"]
    pt_images = images[..., 0] + images[..., 1]
    signal = pt_images[signal_index]
    background = pt_images[1 - signal_index]
    actual = [ax.images[0].get_array() for ax in draw_axes(run, figure_name)[:3]]
    assert_allclose(actual, [signal, background, (background - signal) / (background + signal)])


def test_the_lund_figure_has_the_signal_and_then_the_background(run):
    actual = [ax.images[0].get_array() for ax in draw_axes(run, "lund-images")[:2]]
    assert_allclose(actual, run.arrays["lund-images/images"][..., 0])


def test_the_extreme_jets_have_a_row_for_each_class_and_a_column_for_each_channel(run):
    ax = draw_axes(run, "extreme-jets")[4]
    assert ax.get_title() == "Signal-like"
    assert_allclose(ax.images[0].get_array(), run.arrays["extreme-jets/images"][1, :, :, 1])


def test_the_beta3_figure_has_normalised_joint_distributions(run):
    ax = draw_axes(run, "beta3")[0]
    counts = run.arrays["beta3/joint"][0]
    assert_allclose(ax.collections[0].get_array(), counts.T / counts.sum())


def test_the_color_ring_figure_has_the_fractions_and_their_errors(run):
    run.arrays["color-ring/signal_without"] = np.array([0.25, 0.012])
    (ax,) = draw_axes(run, "color-ring")
    fractions, variances = run.arrays["color-ring/signal"]
    assert_allclose(get_step_data(ax, "Signal: 25.0 ± 1.2% have no third track jet").values, fractions)
    assert_allclose(list_steps(ax)[1].get_data().values, fractions + np.sqrt(variances))


def test_the_filter_mosaic_has_channels_in_rows_and_filters_in_columns(run):
    _, second_ax = draw_axes(run, "filters")
    tile = second_ax.images[0].get_array()[4:7, 8:11]  # a kernel has 3 × 3 pixels, and a gap of one
    assert_allclose(tile, run.arrays["filters/jet_image"][:, :, 1, 16 + 2])


def test_the_rotation_figure_has_the_typical_event_and_the_mean(run):
    _, event_ax, mean_ax, _ = draw_axes(run, "rotation")
    scores = run.arrays["rotation/two-stream"]
    assert_allclose(event_ax.lines[0].get_ydata(), scores[run.arrays["rotation/typical"]])
    assert_allclose(mean_ax.lines[0].get_ydata(), scores.mean(axis=0))


@pytest.mark.parametrize(("blinded", "expected_counts"), [(None, [450, 130, 30]), (BLINDED_WINDOW, [450, np.nan, 30])])
def test_a_control_plot_has_the_stack_its_uncertainty_and_the_ratio(blinded, expected_counts):
    metadata = synthetic_run.build_metadata(blinded=blinded)
    ax, ratio_ax = draw_control_plot(synthetic_run.build_region_histograms(), metadata, "mass", "signal").axes
    assert_allclose(get_step_data(ax, "Z + jets").values, MASS_COUNTS["z"])
    assert_allclose(get_step_data(ax, "Multijet").values, BACKGROUND_COUNTS)
    assert_allclose(get_step_data(ax, "Higgs").values, MASS_COUNTS["higgs"])
    band = get_step_data(ax, "Stat. ⊕ syst.")
    assert_allclose(band.values - BACKGROUND_COUNTS, np.hypot(np.sqrt(BACKGROUND_COUNTS), 0.1 * BACKGROUND_COUNTS))
    assert_allclose(BACKGROUND_COUNTS - band.baseline, np.hypot(np.sqrt(BACKGROUND_COUNTS), 0.2 * BACKGROUND_COUNTS))
    assert_allclose(get_error_bars(ax, "Data")[0][:, 1], expected_counts)
    assert_allclose(get_error_bars(ratio_ax, "Data")[0][:, 1], expected_counts / BACKGROUND_COUNTS)


def test_a_comparison_has_each_tagger_in_the_runs_that_have_it(run):
    other_results = synthetic_run.read_released_results()
    del other_results.taggers["lund-cnn"]
    (ax,) = draw_comparison({"first": other_results, "second": run.results}).axes
    points, _ = get_error_bars(ax, "lund-cnn")
    assert_allclose(points, [[1.1, run.results.taggers["lund-cnn"].auc]])


def test_a_comparison_rejects_runs_without_taggers(run):
    run.results.taggers = {}
    with pytest.raises(UserError, match="no taggers to compare"):
        draw_comparison({"first": run.results})


def test_the_fitted_luminosity_figure_has_both_significances(run):
    run.search.luminosity = 10
    (ax,) = draw_axes(run, "fitted-luminosity")
    assert_allclose([line.get_data() for line in ax.lines[:2]], [[[3, 10, 30], [1, 2, 3]], [[3, 10, 30], [2, 4, 6]]])


def test_two_bands_are_fail_and_pass_and_unequal_bins_are_a_density(run):
    run.search.mass_edges = [50, 60, 70, 80, 100, 120, 160]
    projections = run.search.measurement.projections
    projections["post-fit band 1"] = projections["post-fit band 0"]
    fail_ax, pass_ax, *_ = draw_axes(run, "post-fit")
    assert [ax.get_title(loc="left") for ax in (fail_ax, pass_ax)] == ["Fail", "Pass"]
    assert fail_ax.get_ylabel() == "Events / GeV"
    assert_allclose(get_step_data(fail_ax, "Multijet").values, [10, 8, 7, 3, 2, 0])


def test_a_bin_with_a_model_and_no_observation_is_drawn_as_blinded(run):
    run.search.measurement.projections["post-fit band 0"].observed[2] = None
    ax, residual_ax = draw_axes(run, "post-fit")
    (shading,) = [patch for patch in ax.patches if patch.get_label() == "Blinded"]
    assert_allclose([shading.get_x(), shading.get_x() + shading.get_width()], run.search.mass_edges[2:4])
    assert get_step_data(residual_ax, "Higgs").values[2] == 6


def test_the_limits_figure_has_the_limits_on_mu_and_on_the_cross_section(run):
    points = [
        PointResult(value=70, processes=["a"], cross_section=2, expected_limits=[1, 2, 3, 4, 5], observed_limit=6),
        PointResult(value=100, processes=["b"], cross_section=1, withheld="a reason"),
    ]
    run.results.fits["scan"] = ScanResult(
        parameter="mass", axis_label="m", fit="search", source="collisions", eras=[], points=points
    )
    for ax, scale in zip(draw_axes(run, "limits"), (1, 2), strict=True):
        observed, median, predicted = (line.get_ydata() for line in ax.lines)
        assert_allclose([observed, median, predicted], [[6 * scale, np.nan], [3 * scale, np.nan], [scale, 1]])
        assert_allclose([(box.get_y(), box.get_height()) for box in ax.patches], scale * np.array([(1, 4), (2, 2)]))
    assert ax.figure.get_label() == "Withheld at mass = 100."
