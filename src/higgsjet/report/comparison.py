"""The figure that compares several runs."""

from collections.abc import Mapping
from itertools import cycle
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from higgsjet.errors import UserError
from higgsjet.files import write_atomically
from higgsjet.outputs import CREATOR_MARK
from higgsjet.report.colours import assign_tagger_colours
from higgsjet.report.plotting import create_single_panel
from higgsjet.report.style import use_style
from higgsjet.results import Results

MARKERS = "osD^vP"
GROUP_WIDTH = 0.4
"""The width over which the points of one run are spread, in units of the distance between runs."""


def draw_comparison(results_by_run: Mapping[str, Results]) -> Figure:
    """Return a figure of each tagger's AUC in each run. Raise `UserError` if no run has a tagger."""
    all_results = list(results_by_run.values())
    taggers = list(dict.fromkeys(tagger for results in all_results for tagger in results.taggers))
    if not taggers:
        raise UserError(f"the runs {', '.join(results_by_run)} have no taggers to compare")
    colours = assign_tagger_colours(taggers)
    figure, ax = create_single_panel(width=4.5 + 1.1 * len(all_results))
    for tagger_index, (tagger, marker) in enumerate(zip(taggers, cycle(MARKERS))):
        offset = GROUP_WIDTH * ((tagger_index + 0.5) / len(taggers) - 0.5)
        run_indices = [index for index, results in enumerate(all_results) if tagger in results.taggers]
        positions = [index + offset for index in run_indices]
        aucs = [all_results[index].taggers[tagger].auc for index in run_indices]
        errors = [all_results[index].taggers[tagger].auc_error for index in run_indices]
        # The longest label has the remark "uses truth" if any run's has.
        label = max((results.label(tagger) for results in all_results), key=len)
        ax.errorbar(positions, aucs, errors, fmt=marker, color=colours[tagger], label=label)
    ax.axhline(0.5, color="black", lw=0.8, ls=":", label="chance")
    ax.set_xticks(range(len(all_results)), list(results_by_run), parse_math=False)
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set(xlim=(-0.5, len(all_results) - 0.5), ylabel="AUC on test events")
    figure.legend(loc="outside right upper")
    return figure


def write_comparison(results_by_run: Mapping[str, Results], path: Path) -> None:
    """Save the figure of `draw_comparison` in the format of the suffix of `path`."""
    with use_style():
        figure = draw_comparison(results_by_run)
        with write_atomically(path) as temporary_path:
            figure.savefig(temporary_path, metadata={"Creator": CREATOR_MARK})
