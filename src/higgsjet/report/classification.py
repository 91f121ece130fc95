"""Figures of the networks with classes."""

import numpy as np
from matplotlib.figure import Figure

from higgsjet.report.figure_spec import add_caption
from higgsjet.report.plotting import create_panels, draw_message
from higgsjet.report.report_data import StoredRun


@add_caption(
    "Confusion matrix",
    "The fraction of each class's test events in which each class has the highest probability. A row sums to 1.",
)
def draw_confusion_matrices(run: StoredRun) -> Figure:
    results = run.results.classification
    size = 3.5 + 0.4 * max(len(result.classes) for result in results.values())
    figure, axes = create_panels(len(results), 1, size + 2.5, size * len(results))
    for ax, (name, result) in zip(axes[:, 0], results.items(), strict=True):
        ax.imshow(result.confusion, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        for (row, column), fraction in np.ndenumerate(result.confusion):
            colour = "white" if fraction > 0.5 else "black"
            ax.text(column, row, f"{fraction:.2f}", ha="center", va="center", color=colour, fontsize=9)
        ax.set_xticks(range(len(result.classes)), result.classes, rotation=45, ha="right")
        ax.set_yticks(range(len(result.classes)), result.classes)
        ax.set(xlabel=f"Class that {name} predicts", ylabel="True class")
        ax.tick_params(which="both", length=0)
    return figure


@add_caption(
    "Permutation importance",
    "The increase in the cross-entropy of test jets when one feature is shuffled among all their particles, or among "
    "the jets. Bars are the statistical uncertainty. A feature that others determine can be important to one network, "
    "and not needed by another.",
)
def draw_importances(run: StoredRun) -> Figure:
    results = run.results.importance
    if not results:
        return draw_message("No network has named features and importance_jets above 0.")
    heights = [1.5 + 0.25 * len(importances) for importances in results.values()]
    figure, axes = create_panels(len(results), 1, 7.5, sum(heights) + 0.5, height_ratios=heights)
    for ax, (name, importances) in zip(axes[:, 0], results.items(), strict=True):
        increases = [entry.loss_increase for entry in importances.values()]
        ax.barh(
            range(len(increases)),
            [entry.value for entry in increases],
            xerr=[entry.error for entry in increases],
            color=run.get_tagger_colour(name),
        )
        ax.set_yticks(range(len(increases)), list(importances), parse_math=False)
        ax.set(xlabel=f"Increase in the loss of {name}", ylim=(len(increases) - 0.4, -0.6))
        ax.tick_params(axis="y", which="both", length=0)
    return figure
