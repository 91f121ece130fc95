"""Figures of the mass and pT spectra."""

from collections.abc import Sequence

import hist
import mplhep
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from higgsjet.report.colours import COLOURS
from higgsjet.report.figure_labels import add_legend, format_label, format_tagger_label
from higgsjet.report.figure_spec import add_caption
from higgsjet.report.plotting import create_panels, draw_observed_counts, find_blinded_bins, set_log_scale
from higgsjet.report.report_data import StoredRun
from higgsjet.reserved_names import BASELINE

SIGNAL_DYNAMIC_RANGE = 300
"""The y axis of the mass spectra starts at the highest signal bin divided by this."""


def _sum_samples(run: StoredRun, process: str, tagger: str) -> hist.Hist:
    """Return the mass spectrum of a process after the cut on `tagger`."""
    histograms = [run.histograms[f"{sample}/mass_{tagger}"] for sample in run.metadata.processes[process]]
    return sum(histograms[1:], histograms[0])


def _draw_background_stack(ax: Axes, run: StoredRun, processes: Sequence[str], tagger: str) -> np.ndarray:
    """Draw the stacked backgrounds with their statistical uncertainty, and return their total in each bin."""
    histograms = [_sum_samples(run, process, tagger) for process in processes]
    colours = [run.metadata.colours[process] for process in processes]
    labels = [format_label(run.metadata.labels[process]) for process in processes]
    mplhep.histplot(histograms, stack=True, histtype="fill", flow="none", ax=ax, color=colours, label=labels)
    total, variances = np.sum([(histogram.values(), histogram.variances()) for histogram in histograms], axis=0)
    errors = np.sqrt(variances)
    edges = histograms[0].axes[0].edges
    ax.stairs(total + errors, edges, baseline=total - errors, hatch="////", color="black", lw=0)
    return total


def _draw_signal(ax: Axes, run: StoredRun, process: str, tagger: str) -> None:
    histogram = _sum_samples(run, process, tagger)
    colour = run.metadata.colours[process]
    label = format_label(run.metadata.labels[process])
    mplhep.histplot(histogram, yerr=np.sqrt(histogram.variances()), lw=2, flow="none", ax=ax, color=colour, label=label)


def _draw_data(ax: Axes, run: StoredRun, edges: np.ndarray) -> None:
    """Draw any data before a tagger's cut, outside the blinded window."""
    processes = run.metadata.list_processes("data")
    if not processes:
        return
    counts = np.sum([_sum_samples(run, process, BASELINE).values() for process in processes], axis=0)
    if run.metadata.blinded:
        counts = np.where(find_blinded_bins(edges, run.metadata.blinded), np.nan, counts)
    draw_observed_counts(ax, edges, counts, "Data")


@add_caption(
    "Jet mass",
    "Expected events after the selection and, on test events, after the cut on the first tagger. "
    "Hatching is the statistical uncertainty of the simulated background.",
)
def draw_mass_spectra(run: StoredRun) -> Figure:
    metadata = run.metadata
    taggers = [BASELINE, *run.results.taggers][:2]
    background_sizes = {
        process: _sum_samples(run, process, BASELINE).values().sum()
        for process in metadata.list_processes("background", "minor")
    }
    backgrounds = metadata.sort_stack(background_sizes)
    signals = [  # those that only a scan fits have no histogram
        process
        for process in metadata.sort_processes(metadata.list_processes("signal"))
        if f"{metadata.processes[process][0]}/mass_{BASELINE}" in run.histograms
    ]
    signal_values = np.array([_sum_samples(run, process, tagger).values() for process in signals for tagger in taggers])

    figure, axes = create_panels(1, len(taggers), 1 + 5.5 * len(taggers), 4.6, sharey=True)
    for ax, tagger in zip(axes[0], taggers, strict=True):
        mass_axis = _sum_samples(run, backgrounds[0], tagger).axes[0]
        edges = mass_axis.edges
        total = _draw_background_stack(ax, run, backgrounds, tagger)
        for process in signals:
            _draw_signal(ax, run, process, tagger)
        if tagger == BASELINE:  # the other panel shares this y axis
            _draw_data(ax, run, edges)
            set_log_scale(ax, abs(signal_values).max() / SIGNAL_DYNAMIC_RANGE, 2 * total.max(), signal_values.min())
            ax.set_ylabel(f"Events / {edges[1] - edges[0]:.3g} GeV")
        ax.set(xlabel=mass_axis.label, xlim=edges[[0, -1]])
        ax.set_title("Selection" if tagger == BASELINE else f"After {format_tagger_label(run, tagger)}", loc="left")
    add_legend(figure)
    return figure


def _sum_pt_spectra(run: StoredRun) -> dict[float, hist.Hist]:
    """Return the pT spectrum of all signal samples for each value of c_g."""
    spectra: dict[float, hist.Hist] = {}
    for name, histogram in run.histograms.items():
        c_g_text = name.partition("/pt_c_g=")[2]
        if c_g_text:
            c_g = float(c_g_text)
            spectra[c_g] = spectra[c_g] + histogram if c_g in spectra else histogram
    return spectra


@add_caption(
    "The signal's pT with a direct coupling to gluons",
    "Selected signal for several c_g, with κt = 1 − c_g so that the inclusive rate is the Standard Model's.",
)
def draw_pt_spectra(run: StoredRun) -> Figure:
    spectra = _sum_pt_spectra(run)
    edges = spectra[0].axes[0].edges
    widths = np.diff(edges)
    standard_model_values = spectra[0].values()
    denominators = np.where(standard_model_values > 0, standard_model_values, np.nan)
    figure, axes = create_panels(2, 1, 7, 6.5, sharex=True, height_ratios=(3, 1.4))
    ax, ratio_ax = axes[:, 0]
    for (c_g, histogram), colour in zip(spectra.items(), ("black", *COLOURS), strict=False):
        label = f"$c_g$ = {c_g:g}" if c_g else "Standard Model"
        errors = np.sqrt(histogram.variances()) / widths
        mplhep.histplot(histogram.values() / widths, edges, yerr=errors, color=colour, label=label, ax=ax)
        ratio_ax.stairs(histogram.values() / denominators, edges, baseline=None, color=colour, lw=1.5)
    ax.set(yscale="log", ylabel="Events / GeV")
    ratio_ax.set(xlabel="Jet $p_T$ [GeV]", ylabel="Ratio to SM", xlim=edges[[0, -1]], ylim=(0, None))
    add_legend(figure)
    return figure
