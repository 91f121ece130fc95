"""Figures of the taggers' performance and training."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator

from higgsjet.fits.core.summary_statistics import scale_significance
from higgsjet.report.figure_labels import add_legend, format_tagger_label
from higgsjet.report.figure_spec import add_caption
from higgsjet.report.plotting import create_panels, create_single_panel
from higgsjet.report.report_data import StoredRun
from higgsjet.results import Curve

BAND_CAPTION = "Bands are 68% bootstrap intervals, and a curve stops where too little simulated background is left."


def _draw_curve(ax: Axes, curve: Curve, colour: str, label: str) -> None:
    ax.plot(curve.x, curve.y, color=colour, label=label)
    ax.fill_between(curve.x, curve.low, curve.high, color=colour, alpha=0.2, linewidth=0)


@add_caption(
    "Significance gain of one cut",
    "The mass fit's significance after a cut over that before it, on test events. Markers show the cuts "
    f"that validation events chose, which give the table's gain of one cut. {BAND_CAPTION}",
)
def draw_gain_curves(run: StoredRun) -> Figure:
    figure, ax = create_single_panel()
    for tagger, result in run.iter_taggers(run.results.gains):
        colour = run.get_tagger_colour(tagger)
        label = f"{format_tagger_label(run, tagger)}: {result.max_sic:.2f} ± {result.max_sic_error:.2f}"
        _draw_curve(ax, result.sic, colour, label)
        ax.errorbar(result.signal_efficiency, result.max_sic, result.max_sic_error, fmt="o", color=colour, mec="black")
    ax.axhline(1, color="black", lw=0.8, ls=":")
    ax.set(xlabel="Signal efficiency", ylabel="Gain of one cut", xlim=(0, 1), ylim=(0.8, None))
    add_legend(figure)
    figure.set_label(
        "A marker is the cut chosen on validation events, measured on test events. Each fold has its own cut, "
        "so the marker can lie below the curve, whose maximum is also raised by fluctuations."
    )
    return figure


@add_caption("ROC curves", f"Background rejection on test events. {BAND_CAPTION}")
def draw_roc_curves(run: StoredRun) -> Figure:
    figure, ax = create_single_panel()
    for tagger, result in run.iter_taggers(run.results.taggers):
        label = f"{format_tagger_label(run, tagger)}: AUC {result.auc:.3f} ± {result.auc_error:.3f}"
        _draw_curve(ax, result.roc, run.get_tagger_colour(tagger), label)
    efficiencies = np.linspace(0.01, 1, 100)
    ax.plot(efficiencies, 1 / efficiencies, color="black", lw=0.8, ls=":", label="chance")
    ax.set(xlabel="Signal efficiency", ylabel="Background rejection", yscale="log", xlim=(0, 1), ylim=(1, None))
    add_legend(figure)
    return figure


def _mark_crossing(ax: Axes, luminosity: float, significance: float, colour: str) -> None:
    """Mark and label the point at which a curve reaches `significance`."""
    point = (luminosity, significance)
    ax.plot(*point, "o", color=colour)
    ax.annotate(f"{luminosity:,.0f}", point, (-6, 5), textcoords="offset points", ha="right", color=colour)


@add_caption(
    "Significance against luminosity",
    "Expected significance with statistical uncertainties alone. Markers show where it reaches 3σ and 5σ; bands are "
    "the uncertainty from the size of the simulation.",
)
def draw_luminosity_projection(run: StoredRun) -> Figure:
    run_luminosity = run.results.luminosity
    significances = dict(list(run.results.significance.items())[:2])  # the baseline's and the first tagger's
    marked_luminosities = [run_luminosity, *(result.luminosity_5sigma for result in significances.values())]
    luminosities = np.geomspace(min(marked_luminosities) / 4, 1.5 * max(marked_luminosities), 200)
    figure, ax = create_single_panel()
    for tagger, result in significances.items():
        colour = run.get_tagger_colour(tagger)
        central = scale_significance(result.z, run_luminosity, luminosities)
        low = scale_significance(result.z - result.z_error, run_luminosity, luminosities)
        high = scale_significance(result.z + result.z_error, run_luminosity, luminosities)
        ax.plot(luminosities, central, color=colour, label=format_tagger_label(run, tagger))
        ax.fill_between(luminosities, low, high, color=colour, alpha=0.2, lw=0)
        _mark_crossing(ax, result.luminosity_3sigma, 3, colour)
        _mark_crossing(ax, result.luminosity_5sigma, 5, colour)
    for significance in 3, 5:
        ax.axhline(significance, color="grey", lw=0.8, ls=":")
    ax.axvline(run_luminosity, color="grey", lw=0.8, ls="--", label=f"{run_luminosity:g} fb$^{{-1}}$")
    ax.set(xlabel="Integrated luminosity [fb$^{-1}$]", ylabel="Expected significance [σ]", xscale="log")
    ax.set(xlim=luminosities[[0, -1]], ylim=(0, 7))
    add_legend(figure)
    return figure


@add_caption(
    "Training",
    "Class-balanced cross-entropy and the gain of one cut, averaged over a range of cuts, on validation events, "
    "with a line for each fold. Markers show the epochs that were kept.",
)
def draw_training_history(run: StoredRun) -> Figure:
    y_labels = ["Loss"]
    if run.metadata.normalised:  # a gain needs cross-sections
        y_labels.append("Mean gain of one cut, validation")
    figure, (axes,) = create_panels(1, len(y_labels), 3 + 4.5 * len(y_labels), 4.8)
    handles = []
    labels = []
    for tagger, result in run.iter_taggers(run.results.taggers):
        for fold_index, history in enumerate(result.training):
            epochs = np.arange(1, len(history.loss) + 1)
            colour = run.get_tagger_colour(tagger)
            axes[0].plot(epochs, history.loss, color=colour, ls="--", lw=1)
            for ax, values in zip(axes, (history.validation_loss, history.validation_gain), strict=False):
                (line,) = ax.plot(epochs, values, marker="o", markevery=[history.best_epoch - 1], color=colour)
            if fold_index == 0:
                handles.append(line)
                labels.append(format_tagger_label(run, tagger))
    for line_style, label in ("--", "training"), ("-", "validation"):
        handles.append(Line2D([], [], color="black", ls=line_style))
        labels.append(label)
    for ax, y_label in zip(axes, y_labels, strict=True):
        ax.set(xlabel="Epoch", ylabel=y_label)
        ax.xaxis.set(major_locator=MaxNLocator(integer=True), minor_locator=NullLocator())
    add_legend(figure, handles, labels)
    return figure
