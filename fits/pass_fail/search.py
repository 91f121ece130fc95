"""The search with one tagger, by the method pass-fail. docs/pass-fail.md describes it.

Only the model differs from that of the bands: the histograms, the checks, the inference and the exports are theirs.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import cast

import numpy as np

from higgsjet import search_results
from higgsjet.fits.core.model import MU
from higgsjet.fits.likelihood import FitError
from higgsjet.fits.pass_fail.f_test import select_order
from higgsjet.fits.pass_fail.model import PassFailModel
from higgsjet.fits.pass_fail.transfer_factor import (
    PASS,
    TransferFactor,
    build_constant_factor,
    find_max_order,
    find_min_order,
    fit_simulation_factor,
)
from higgsjet.fits.search.category_inputs import CategoryInputs
from higgsjet.fits.search.fit_category import FitCategory
from higgsjet.fits.search.fit_category_builder import build_expected_categories, build_observed_categories
from higgsjet.fits.search.measurement import ObservedFit
from higgsjet.fits.search.tagger_search import TaggerSearch
from higgsjet.fits.search.transfer_factor import Order, find_supported_order
from higgsjet.settings import Range


class PassFailSearch(TaggerSearch):
    """The expected and observed fits of one tagger, whose bands are the failing and the passing jets."""

    def build_observed_model(self, all_inputs: Sequence[CategoryInputs], blinded_window: Range | None) -> PassFailModel:
        """Return the model of the data outside `blinded_window`, with each residual order chosen on those data."""
        categories = _name_bands(build_observed_categories(all_inputs, self.settings, blinded_window))
        factors = {}
        for category in categories:
            if category.inputs.is_control:
                continue
            factor = self._build_transfer_factor(category, all_inputs)
            if not self.settings.pass_fail.residual_order:
                era = category.inputs.era
                controls = [other for other in categories if other.inputs.is_control and other.inputs.era == era]
                factor = self._select_residual_order(factor, category, controls, blinded_window is not None)
            factors[category.inputs.key] = factor
        return PassFailModel(self.settings, categories, transfer_factors=factors)

    def fit_pseudo_data(self) -> ObservedFit:
        return self._pseudo_data_fit

    def complete_result(self, result: search_results.SearchResult) -> None:
        """Add the transfer factors of the fit to the observations, or else those of the expected results."""
        fit = self.observed_fit or (None if result.ranking[self.name].withheld else self._pseudo_data_fit)
        model = cast(PassFailModel, fit.model if fit else self.expected_model)
        values = fit.best_fit.values if fit and not result.measurement.withheld else None
        result.transfer_factors = [
            _build_record(model, category, values) for category in model.categories if not category.inputs.is_control
        ]

    @cached_property
    def _pseudo_data_fit(self) -> ObservedFit:
        return super().fit_pseudo_data()

    def _build_expected_model(self, all_inputs: Sequence[CategoryInputs]) -> PassFailModel:
        """Return the model of its own Asimov data. A residual factor has the order that the data chose, if any."""
        observed_factors = cast(PassFailModel, self.observed_fit.model).transfer_factors if self.observed_fit else {}
        categories = []
        factors = {}
        for category in _name_bands(build_expected_categories(all_inputs, self.settings)):
            inputs = category.inputs
            if inputs.is_control:
                categories.append(category)
                continue
            factor = self._build_transfer_factor(category, all_inputs)
            if inputs.key in observed_factors:
                factor = factor.replace_residual_order(observed_factors[inputs.key].residual_order, category)
            ratio = factor.compute_ratio(factor.residual_start)
            qcd = category.qcd_estimate.sum(axis=0) * np.array([np.ones_like(ratio), ratio]) / (1 + ratio)
            counts = (qcd + inputs.sum_templates()) * inputs.fit_mask
            categories.append(replace(category, qcd_estimate=qcd, counts=counts))
            factors[inputs.key] = factor
        return PassFailModel(self.settings, categories, transfer_factors=factors)

    def _build_transfer_factor(self, category: FitCategory, all_inputs: Sequence[CategoryInputs]) -> TransferFactor:
        """Return the category's factor with the configured residual order, or else that at which its F-tests start."""
        # The category's own inputs lack the blinded cells, in which the simulation may be fitted.
        inputs = next(inputs for inputs in all_inputs if inputs.key == category.inputs.key)
        factor = fit_simulation_factor(inputs, self.settings) if self.has_simulated_qcd else None
        order = self.settings.pass_fail.residual_order
        if order:
            order = find_supported_order(category.inputs, order)
        elif factor:
            order = (0, 0)
        else:
            order = find_min_order(category.inputs, self.settings, category.counts[PASS].sum())
        return (factor or build_constant_factor(inputs, category)).replace_residual_order(order, category)

    def _select_residual_order(
        self, factor: TransferFactor, category: FitCategory, controls: Sequence[FitCategory], is_blinded: bool
    ) -> TransferFactor:
        """Return `factor` with the order that F-tests choose, in fits of `category` and the control regions."""
        inputs = category.inputs
        order, tests = select_order(
            partial(self._compute_deviance, factor, [category, *controls], is_blinded),
            factor.residual_order,
            find_max_order(inputs, self.settings, factor.residual_order, category.counts[PASS].sum()),
            cell_count=inputs.fit_mask.sum(),
            max_p_value=self.settings.pass_fail.f_test_p_value,
        )
        return replace(factor.replace_residual_order(order, category), residual_tests=tests)

    def _compute_deviance(
        self, factor: TransferFactor, categories: Sequence[FitCategory], is_blinded: bool, order: Order
    ) -> float:
        """Return the deviance with a residual factor of `order` in the first category, or infinity if the fit fails.

        Unless the data are blinded μ is free, so that a signal does not raise the order.
        """
        factors = {categories[0].inputs.key: factor.replace_residual_order(order, categories[0])}
        likelihood = PassFailModel(self.settings, categories, transfer_factors=factors).likelihood
        fixed = {MU: 1.0} if is_blinded and MU in likelihood.index else {}
        try:
            return likelihood.fit(likelihood.data, fixed).deviance
        except FitError:
            return np.inf


def _name_bands(categories: Sequence[FitCategory]) -> list[FitCategory]:
    """Return `categories` with channels that are called fail and pass. A control region can have them merged."""
    return [
        replace(category, band_names=("fail", "pass") if len(category.counts) > 1 else ("all",))
        for category in categories
    ]


def _build_record(
    model: PassFailModel, category: FitCategory, values: np.ndarray | None
) -> search_results.TransferFactor:
    """Return the record of a category's transfer factor, with its fitted ratio if there are parameter `values`."""
    inputs = category.inputs
    factor = model.transfer_factors[inputs.key]

    def mask_cells(ratio: np.ndarray) -> list[list[float | None]]:
        return np.where(factor.fit_mask, ratio, np.array(None)).tolist()

    return search_results.TransferFactor(
        region=inputs.region,
        era=inputs.era,
        pt_edges=inputs.pt_edges.tolist(),
        simulation_order=factor.simulation_order,
        residual_order=factor.residual_order,
        simulation_tests=list(factor.simulation_tests),
        residual_tests=list(factor.residual_tests),
        simulation=mask_cells(factor.simulation),
        fitted=None if values is None else mask_cells(model.compute_fitted_ratio(category, values)),
    )
