"""Figures of the transfer factors of the method pass-fail."""

from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from higgsjet.report.figure_spec import add_caption
from higgsjet.report.pass_fail_tables import format_order
from higgsjet.report.plotting import create_panels
from higgsjet.report.report_data import StoredRun
from higgsjet.results import format_mass_label
from higgsjet.search_results import SearchResult, TransferFactor


def _draw_transfer_factor(search: SearchResult, factor: TransferFactor) -> Figure:
    """Return a map in mass and pT of the simulation's factor and, after a fit, one of the residual factor."""
    simulation = np.array(factor.simulation, float)
    title = f"Simulation, order {format_order(factor.simulation_order)}" if factor.simulation_order else "First guess"
    maps = [(title, "Pass / fail", simulation)]
    if factor.fitted:
        residual = np.array(factor.fitted, float) / simulation
        maps.append(
            (f"After the fit, residual order {format_order(factor.residual_order)}", "Fitted / left panel", residual)
        )
    figure, axes = create_panels(1, len(maps), 1.5 + 5.5 * len(maps), 4.8, sharey=True)
    for ax, (title, label, values) in zip(axes[0], maps, strict=True):
        mesh = ax.pcolormesh(search.mass_edges, factor.pt_edges, values)
        figure.colorbar(mesh, ax=ax, label=label)
        ax.set_title(title, loc="left")
        ax.set_xlabel(format_mass_label(search.mass))
    axes[0, 0].set_ylabel("Jet pT [GeV]")
    return figure


@add_caption(
    "Transfer factors",
    "The ratio of passing to failing QCD in each region and era. The left panel is fitted to simulated QCD, or is a "
    "constant without any. The right one is the change by the fit to the observations: the residual factor, with the "
    "pulls of the left one. Unfitted bins are empty.",
)
def list_transfer_factor_drawings(run: StoredRun) -> dict[tuple[str, str], Callable[[], Figure]]:
    """Return the function that draws each transfer factor, by region and era."""
    return {
        (factor.region, factor.era): partial(_draw_transfer_factor, run.search, factor)
        for factor in run.search.transfer_factors
    }
