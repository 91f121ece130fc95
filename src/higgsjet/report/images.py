"""Figures of average jet and event images."""

from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure, FigureBase
from matplotlib.image import AxesImage

from higgsjet.analysis.images import CHANNELS
from higgsjet.fits.core.summary_statistics import compute_asymmetry
from higgsjet.report.figure_spec import add_caption
from higgsjet.report.plotting import create_panels
from higgsjet.report.report_data import StoredRun

PT_LABEL = "Mean $p_T$ per pixel [GeV]"
AXIS_LABELS = {
    "jet_image": ("Across the b subjets", "Along the b subjets"),
    "event_image": ("φ", "η"),
    "lund_image": ("ln(1/Δ)", "ln($k_t$ / GeV)"),
}
"""The x and y labels of each kind of image."""
PT_CHANNEL_COUNT = 2
MIN_RELATIVE_INTENSITY = 1e-4
"""In pixels below this fraction of the brightest one, the difference between two images is noise."""


def sum_pt_channels(images: np.ndarray) -> np.ndarray:
    """Return the charged and the neutral pT added in each pixel."""
    return images[..., :PT_CHANNEL_COUNT].sum(axis=-1)


def build_log_norm(images: np.ndarray, decade_count: float = 4) -> LogNorm:
    """Return one logarithmic colour scale for all of `images`, so that they can be compared."""
    max_value = images.max() or 1
    return LogNorm(max_value / 10**decade_count, max_value, clip=True)


def draw_image(ax: Axes, run: StoredRun, image_name: str, image: np.ndarray, title: str, **options: Any) -> AxesImage:
    """Draw `image` in the coordinates of `image_name`, and return its artist for a colour bar."""
    row_range, column_range = run.metadata.extents[image_name]
    x_label, y_label = AXIS_LABELS[image_name]
    ax.set(title=title, xlabel=x_label, ylabel=y_label, box_aspect=1)
    ax.label_outer()
    return ax.imshow(image, origin="lower", extent=(*column_range, *row_range), aspect="auto", **options)


def draw_difference(
    figure: FigureBase, ax: Axes, run: StoredRun, image_name: str, signal: np.ndarray, background: np.ndarray
) -> None:
    """Draw the relative difference between two images, with its colour bar."""
    asymmetry = compute_asymmetry(background, signal, MIN_RELATIVE_INTENSITY)
    artist = draw_image(ax, run, image_name, asymmetry, "Difference", cmap="RdBu_r", vmin=-0.8, vmax=0.8)
    figure.colorbar(artist, ax=ax, label="(B − S) / (B + S)", extend="both")


def _draw_comparison(
    figure: FigureBase, run: StoredRun, image_name: str, images: np.ndarray, titles: tuple[str, str]
) -> None:
    """Draw the signal's image and the background's, which are `images`, and their difference."""
    axes = figure.subplots(1, 3)
    pt_images = sum_pt_channels(images)
    for ax, image, title in zip(axes[:2], pt_images, titles, strict=True):
        artist = draw_image(ax, run, image_name, image, title, norm=build_log_norm(pt_images))
    figure.colorbar(artist, ax=axes[1], label=PT_LABEL)
    draw_difference(figure, axes[2], run, image_name, *pt_images)


@add_caption(
    "Average images",
    "Mean pT in each pixel. Jets are rotated so that the harder b subjet is on top. Event images are not rotated.",
)
def draw_average_images(run: StoredRun) -> Figure:
    arrays = run.get_arrays("average-images")
    figure = Figure(figsize=(13, 3.9 * len(arrays)), layout="constrained")
    subfigures = figure.subfigures(len(arrays), 1, squeeze=False)[:, 0]
    for subfigure, (image_name, images) in zip(subfigures, arrays.items(), strict=True):
        subject = image_name.removesuffix("_image")
        _draw_comparison(subfigure, run, image_name, images, (f"Signal {subject}", f"Background {subject}"))
    return figure


@add_caption(
    "What is left beyond β3",
    "Average jets after the signal is reweighted to the background's joint distribution of β3 and ΔR(bb), "
    "and their difference: red where the background has more pT.",
)
def draw_reweighted_images(run: StoredRun) -> Figure:
    images = run.get_arrays("reweighted-images")["images"][::-1]  # the background's is stored first
    figure = Figure(figsize=(13, 3.9), layout="constrained")
    _draw_comparison(figure, run, "jet_image", images, ("Signal, reweighted", "Background"))
    return figure


@add_caption(
    "The most background-like and signal-like jets",
    "Average images of the 100 test jets at each end of the first network's score.",
)
def draw_extreme_jets(run: StoredRun) -> Figure:
    images = run.get_arrays("extreme-jets")["images"]
    figure, axes = create_panels(2, 3, 12, 8.6)
    for channel_index, (channel_name, column_axes) in enumerate(zip(CHANNELS, axes.T, strict=True)):
        is_pt = "pT" in channel_name
        channel_images = images[..., channel_index]
        norm = build_log_norm(channel_images, 4 if is_pt else 2.5)
        for ax, image, title in zip(column_axes, channel_images, ("Background-like", "Signal-like"), strict=True):
            artist = draw_image(ax, run, "jet_image", image, title, norm=norm)
        label = f"Mean {channel_name} [GeV]" if is_pt else f"Mean {channel_name}"
        figure.colorbar(artist, ax=column_axes, location="bottom", label=label, shrink=0.9)
    return figure


@add_caption(
    "β3 and the network",
    "Top: β3 against the first network's score, on test events. Bottom: average signal jets in quartiles of β3.",
)
def draw_beta3_study(run: StoredRun) -> Figure:
    arrays = run.get_arrays("beta3")
    figure = Figure(figsize=(13, 8), layout="constrained")
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=(1.25, 1))[:, 0]
    for ax, joint_counts, title in zip(top.subplots(1, 2), arrays["joint"], ("Background", "Signal"), strict=True):
        fractions = joint_counts / joint_counts.sum()
        mesh = ax.pcolormesh(*arrays["edges"], fractions.T, norm=build_log_norm(fractions, 3), rasterized=True)
        top.colorbar(mesh, label="Share of events")
        ax.set(title=title, xlabel="β3", ylabel="Network score")
    images = sum_pt_channels(arrays["images"])
    image_axes = bottom.subplots(1, len(images))
    for ax, image, (high, low) in zip(image_axes, images, pairwise(arrays["slices"]), strict=True):
        artist = draw_image(ax, run, "jet_image", image, f"{low:.3g} < β3 < {high:.3g}", norm=build_log_norm(images))
    bottom.colorbar(artist, ax=image_axes, label=PT_LABEL)
    return figure
