"""Figures of the two-stream network's first filters, and of its response to a rotation."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from higgsjet.analysis.images import CHANNELS
from higgsjet.fits.core.summary_statistics import compute_score_variation
from higgsjet.report.figure_spec import add_caption
from higgsjet.report.images import build_log_norm, draw_image, sum_pt_channels
from higgsjet.report.plotting import create_panels
from higgsjet.report.report_data import StoredRun

FILTERS_PER_ROW = 16
PADDING_LABELS = {"two-stream": "padded", "no-padding": "not padded"}


def _draw_filter_row(ax: Axes, image_name: str, kernels: np.ndarray, start: int) -> None:
    """Draw the filters from index `start` of `kernels`, whose shape is (row, column, channel, filter)."""
    stop = start + FILTERS_PER_ROW
    # One blank pixel separates the kernels. The mosaic has channels downwards and filters across.
    padded_kernels = np.pad(kernels[..., start:stop], [(0, 1), (0, 1), (0, 0), (0, 0)], constant_values=np.nan)
    tile_size = len(padded_kernels)
    mosaic = padded_kernels.transpose(2, 0, 3, 1).reshape(len(CHANNELS) * tile_size, -1)
    max_weight = np.abs(kernels).max()
    ax.imshow(mosaic[:-1, :-1], cmap="RdBu_r", vmin=-max_weight, vmax=max_weight, interpolation="nearest")
    ax.set_yticks(tile_size * np.arange(len(CHANNELS)) + tile_size / 2 - 1, CHANNELS)
    stream_name = image_name.removesuffix("_image").capitalize()
    ax.set(xticks=[], title=f"{stream_name} stream, filters {start + 1} to {stop}", frame_on=False)
    ax.tick_params(which="both", length=0)


@add_caption(
    "First-layer filters",
    "The 32 kernels of each stream of the two-stream network, with a row for each input channel. "
    "Red is positive and blue negative.",
)
def draw_filters(run: StoredRun) -> Figure:
    kernels_by_image = run.get_arrays("filters")
    rows = [
        (image_name, start)
        for image_name in sorted(kernels_by_image)
        for start in range(0, kernels_by_image[image_name].shape[-1], FILTERS_PER_ROW)
    ]
    figure, axes = create_panels(len(rows), 1, 13, 2.45 * len(rows))
    for ax, (image_name, start) in zip(axes[:, 0], rows, strict=True):
        _draw_filter_row(ax, image_name, kernels_by_image[image_name], start)
    return figure


@add_caption(
    "Rotation in φ",
    "A signal event of median score, the score as that event is rotated, and the same averaged over test "
    "signal events, with and without padding in φ. Bands are the uncertainty of the mean change.",
)
def draw_rotation_study(run: StoredRun) -> Figure:
    arrays = run.get_arrays("rotation")
    figure, axes = create_panels(1, 3, 14, 4.4)
    image_ax, event_ax, mean_ax = axes[0]
    image = sum_pt_channels(arrays["image"])
    artist = draw_image(image_ax, run, "event_image", image, "One event", norm=build_log_norm(image, 3))
    figure.colorbar(artist, label="$p_T$ [GeV]")

    event_count, step_count = arrays["two-stream"].shape
    shifts = np.arange(step_count)
    for tagger, label in PADDING_LABELS.items():
        scores = arrays[tagger]
        colour = run.get_tagger_colour(tagger)
        event_ax.plot(shifts, scores[arrays["typical"]], color=colour, label=label)
        means, errors, spread, spread_error = compute_score_variation(scores)
        mean_label = f"{label}: an event varies by {spread:.3f} ± {spread_error:.3f}"
        mean_ax.plot(shifts, means, color=colour, label=mean_label)
        mean_ax.fill_between(shifts, means - errors, means + errors, color=colour, alpha=0.2, lw=0)
    for ax, title in (event_ax, "That event"), (mean_ax, f"Mean of {event_count} events"):
        ax.set(title=title, xlabel="Rotation in φ [pixels]", ylabel="Score", xlim=shifts[[0, -1]])
        ax.margins(y=0.35)
        ax.legend(loc="upper left", fontsize=9)
    return figure
