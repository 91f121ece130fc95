"""The statistical model of the method pass-fail.

Failing QCD is free in each cell: a shapefactor, which the passing channel shares. Passing QCD is one process for each
term of the residual factor, whose coefficient is a normfactor. The simulation's factor is in their nominal yields, and
its uncertainties are their shape variations.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from higgsjet.fits.core.model import STATISTICS_PREFIX, Channel, Parameter, Process
from higgsjet.fits.pass_fail.transfer_factor import FAIL, RESIDUAL_BOUNDS, TransferFactor
from higgsjet.fits.search.band_model import BandModel
from higgsjet.fits.search.category_inputs import CategoryKey
from higgsjet.fits.search.channel_builder import MAX_QCD_FACTOR, SimulatedProcessBuilder
from higgsjet.fits.search.fit_category import ChannelLayout, FitCategory

RESIDUAL = "residual"
"""The prefix of the coefficients of the residual factor."""
SIMULATION_ERROR = f"{STATISTICS_PREFIX} of transfer factor"
"""The prefix of the nuisance parameters of the simulation's factor."""


@dataclass(frozen=True)
class PassFailModel(BandModel):
    """A model of two bands, with a transfer factor for each signal category and no parameters for a ridge."""

    transfer_factors: Mapping[CategoryKey, TransferFactor] = field(default_factory=dict)

    def compute_fitted_ratio(self, category: FitCategory, values: np.ndarray) -> np.ndarray:
        """Return the category's ratio of passing to failing QCD in each cell, at the parameter `values`."""
        factor = self.transfer_factors[category.inputs.key]
        likelihood = self.likelihood
        # A term without events in the fitted cells has no parameter.
        coefficients = [
            values[likelihood.at(name)] if name in likelihood.index else start
            for name, start in zip(_name_coefficients(category, factor), factor.residual_start, strict=True)
        ]
        pulls = [values[likelihood.at(name)] for name in _name_simulation_errors(category, factor)]
        return factor.compute_ratio(coefficients, pulls)

    def _build_channels(self, category: FitCategory) -> tuple[list[Channel], dict[str, Parameter]]:
        if category.inputs.is_control:
            return super()._build_channels(category)
        factor = self.transfer_factors[category.inputs.key]
        parameters = {
            name: Parameter(start, RESIDUAL_BOUNDS)
            for name, start in zip(_name_coefficients(category, factor), factor.residual_start, strict=True)
        }
        simulated_builder = SimulatedProcessBuilder(category)
        terms = dict(zip(_name_coefficients(category, factor), factor.residual_basis.items(), strict=True))
        channels = []
        for layout in category.channels:
            pt_bins, _ = layout.find_first_cells()
            cell_factor = category.format_name("QCD", f"pt{pt_bins[0]}")
            parameters[cell_factor] = Parameter(1, (0, MAX_QCD_FACTOR))
            processes = simulated_builder.build_processes(layout)
            if layout.band == FAIL:
                processes.append(Process("QCD", layout.sum_cells(category.qcd_estimate[FAIL]), (), [cell_factor]))
            else:
                for coefficient, ((i, j), term) in terms.items():
                    yields, shapes = _build_term_yields(category, factor, layout, term)
                    if yields.any():
                        processes.append(
                            Process(f"QCD term {i},{j}", yields, [coefficient], [cell_factor], shapes=shapes)
                        )
            channels.append(Channel(layout.name, processes, layout.sum_cells(category.counts[layout.band])))
        return channels, parameters


def _name_coefficients(category: FitCategory, factor: TransferFactor) -> list[str]:
    rho_order, pt_order = factor.residual_order
    return [category.format_name(RESIDUAL, f"{i},{j}") for i, j in np.ndindex(rho_order + 1, pt_order + 1)]


def _name_simulation_errors(category: FitCategory, factor: TransferFactor) -> list[str]:
    return [category.format_name(SIMULATION_ERROR, index) for index in range(len(factor.simulation_errors))]


def _build_term_yields(
    category: FitCategory, factor: TransferFactor, layout: ChannelLayout, term: np.ndarray
) -> tuple[np.ndarray, dict[str, tuple[np.ndarray, np.ndarray]]]:
    """Return the passing QCD of one `term` of the residual factor, and its yields (up, down) by nuisance parameter."""
    failing = category.qcd_estimate[FAIL] * term
    yields = layout.sum_cells(failing * factor.simulation)
    changes = layout.sum_cells(failing * factor.simulation_errors)
    names = _name_simulation_errors(category, factor)
    return yields, {name: (yields + change, yields - change) for name, change in zip(names, changes, strict=True)}
