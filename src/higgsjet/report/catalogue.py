"""The registries of figures and fit reports. They name code in strings, so validating a config imports none of it."""

from higgsjet.report.figure_spec import FigureSpec

FIT_REPORTS: dict[str, str] = {
    "scan": "scan:ScanReport",
    "template_fit": "template_fit:TemplateFitReport",
    "calibration": "calibration:CalibrationReport",
}
"""For a key of `Results.fits`, the module in this package and its subclass of `FitReport`."""

FIGURES = {
    "limits": FigureSpec("scan_figures:draw_limits", sections=("scan",), fit="scan"),
    "p-values": FigureSpec("scan_figures:draw_p_values", sections=("scan",), fit="scan"),
    "ranking": FigureSpec("search:draw_ranking", sections=("search",)),
    "fitted-luminosity": FigureSpec("search:draw_fitted_luminosity", sections=("search",)),
    "pre-fit": FigureSpec("postfit_plots:draw_pre_fit", sections=("search",)),
    "post-fit": FigureSpec("postfit_plots:draw_post_fit", sections=("search",)),
    "post-fit-bins": FigureSpec("postfit_plots:list_pt_bin_drawings", sections=("search",), by_region=True),
    "transfer-factors": FigureSpec(
        "pass_fail:list_transfer_factor_drawings", sections=("search",), search_method="pass-fail", by_region=True
    ),
    "strengths": FigureSpec("strengths:draw_strengths", sections=("search", "search.strengths")),
    "cross-sections": FigureSpec("strengths:draw_cross_sections", sections=("search", "search.cross_sections")),
    "ridge": FigureSpec("search:draw_ridge", sections=("search",)),
    "mass-scan": FigureSpec("search:draw_mass_scan", sections=("search",)),
    "impacts": FigureSpec("search:draw_impacts", sections=("search",)),
    "sculpting": FigureSpec("search:draw_sculpting", sections=("search",)),
    "search-eft": FigureSpec("couplings:draw_search_constraints", sections=("search", "eft")),
    "template-fit": FigureSpec(
        "template_figures:list_template_drawings", sections=("template_fit",), fit="template_fit", by_region=True
    ),
    "template-fit-impacts": FigureSpec(
        "template_figures:draw_template_impacts", sections=("template_fit",), fit="template_fit"
    ),
    "calibration": FigureSpec(
        "template_figures:list_calibration_drawings", sections=("calibration",), fit="calibration", by_region=True
    ),
    "mass": FigureSpec("spectra:draw_mass_spectra", normalised=True),
    "sic": FigureSpec("performance:draw_gain_curves", any_tagger=True, normalised=True),
    "roc": FigureSpec("performance:draw_roc_curves", any_tagger=True),
    "luminosity": FigureSpec("performance:draw_luminosity_projection", normalised=True),
    "training": FigureSpec("performance:draw_training_history", network=True),
    "confusion": FigureSpec("classification:draw_confusion_matrices", sections=("training.networks",)),
    "importance": FigureSpec("classification:draw_importances", sections=("training.networks",)),
    "average-images": FigureSpec("images:draw_average_images", particles=True, selection="double-b"),
    "lund-images": FigureSpec("lund:draw_lund_images", selection="z-jet"),
    "color-ring": FigureSpec("lund:draw_color_ring", selection="z-jet"),
    "extreme-jets": FigureSpec("images:draw_extreme_jets", network=True, selection="double-b"),
    "beta3": FigureSpec("images:draw_beta3_study", network=True, selection="double-b"),
    "reweighted-images": FigureSpec("images:draw_reweighted_images", particles=True, selection="double-b"),
    "filters": FigureSpec("network:draw_filters", taggers=("two-stream",)),
    "rotation": FigureSpec("network:draw_rotation_study", taggers=("two-stream", "no-padding")),
    "pt-spectrum": FigureSpec("spectra:draw_pt_spectra", sections=("eft",)),
    "eft": FigureSpec("couplings:draw_wilson_constraints", sections=("eft",)),
    "eft-kappa": FigureSpec("couplings:draw_kappa_constraints", sections=("eft",)),
}
"""The figures by name, in the order of `report.html`."""
