"""Figures of the Lund plane and the colour ring."""

import numpy as np
from matplotlib.figure import Figure

from higgsjet.report.colours import COLOURS, SIGNAL_COLOUR
from higgsjet.report.figure_labels import add_legend
from higgsjet.report.figure_spec import add_caption
from higgsjet.report.images import draw_difference, draw_image
from higgsjet.report.plotting import create_panels, create_single_panel
from higgsjet.report.report_data import StoredRun


@add_caption(
    "Average Lund images",
    "The primary Lund plane of the leading jet, and the difference: red where the background has more splittings.",
)
def draw_lund_images(run: StoredRun) -> Figure:
    signal, background = run.get_arrays("lund-images")["images"][..., 0]
    max_value = max(signal.max(), background.max())
    figure, axes = create_panels(1, 3, 13.5, 4.2)
    signal_ax, background_ax, difference_ax = axes[0]
    draw_image(signal_ax, run, "lund_image", signal, "Signal", vmin=0, vmax=max_value)
    artist = draw_image(background_ax, run, "lund_image", background, "Background", vmin=0, vmax=max_value)
    figure.colorbar(artist, ax=background_ax, label="Share of jets with the pixel on")
    draw_difference(figure, difference_ax, run, "lund_image", signal, background)
    return figure


@add_caption(
    "Colour ring",
    "Below 1 the third track jet lies between the two prongs. The last bin holds all higher values, and bands "
    "are statistical uncertainties.",
)
def draw_color_ring(run: StoredRun) -> Figure:
    arrays = run.get_arrays("color-ring")
    edges = arrays["edges"]
    figure, ax = create_single_panel()
    for class_name, colour in ("signal", SIGNAL_COLOUR), ("background", COLOURS[0]):
        fractions, variances = arrays[class_name]
        undefined_percent, undefined_error = 100 * arrays[f"{class_name}_without"]
        label = f"{class_name.capitalize()}: {undefined_percent:.1f} ± {undefined_error:.1f}% have no third track jet"
        ax.stairs(fractions, edges, color=colour, lw=1.5, label=label)
        errors = np.sqrt(variances)
        ax.stairs(fractions + errors, edges, baseline=fractions - errors, fill=True, color=colour, alpha=0.2)
    ax.axvline(1, color="grey", lw=0.8, ls=":")
    ax.set(xlabel="Colour ring", ylabel="Share of the jets that have one", xlim=edges[[0, -1]])
    ax.set_ylim(0, None)
    add_legend(figure)
    return figure
