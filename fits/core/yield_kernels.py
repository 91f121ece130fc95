"""The loops of `histfactory.YieldModel` over its entries, each of which is one bin of one sample in one channel."""

from typing import NamedTuple

import numba
import numpy as np

ONE = np.uint64(1)


class EntryTable(NamedTuple):
    """The constant arrays of a model. The indices are unsigned, which spares numba a sign check."""

    nominal: np.ndarray
    template_starts: np.ndarray
    """The first entry of each template, followed by the number of entries."""
    template_bins: np.ndarray
    """The first bin of each template."""
    factor_parameters: np.ndarray
    """A (templates, layers) array of the parameters that multiply each template's first entry."""
    factor_strides: np.ndarray
    """In the same layout, 1 for a factor with a parameter for each bin, and 0 for the others."""
    factor_counts: np.ndarray
    rate_templates: np.ndarray
    """The template of each rate variation."""
    shape_parameters: np.ndarray
    """The parameter of each shape variation, which has shifts from its first to its last changed entry."""
    shape_entries: np.ndarray
    """The first changed entry of each shape variation."""
    shape_starts: np.ndarray
    """The index of each shape variation's first shift, followed by the number of shifts."""
    odd_shifts: np.ndarray
    even_shifts: np.ndarray


class Evaluation(NamedTuple):
    """The expected events at one point, with the intermediate arrays that their derivatives need."""

    expected: np.ndarray
    values: np.ndarray
    shifted_yields: np.ndarray
    """The yield of each entry after the shape variations."""
    scales: np.ndarray
    """The product of each entry's rate variations and factors."""
    template_rates: np.ndarray
    """The product of each template's rate variations."""
    relative_rate_slopes: np.ndarray
    """The derivative of the logarithm of each rate variation."""
    smooth_signs: np.ndarray


@numba.njit(cache=True, fastmath={"contract"})
def compute_entry_terms(
    table: EntryTable, values: np.ndarray, smooth_abs: np.ndarray, template_rates: np.ndarray, bin_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the fields `expected`, `shifted_yields` and `scales` of an `Evaluation`."""
    shifted_yields = table.nominal.copy()
    for shape, parameter in enumerate(table.shape_parameters):
        start = table.shape_starts[shape]
        first_entry = table.shape_entries[shape]
        odd_factor = values[parameter]
        even_factor = smooth_abs[parameter]
        for offset in range(table.shape_starts[shape + 1] - start):
            shift = odd_factor * table.odd_shifts[start + offset] + even_factor * table.even_shifts[start + offset]
            shifted_yields[first_entry + offset] += shift
    scales = np.empty(len(shifted_yields))
    expected = np.zeros(bin_count)
    for template, first_bin in enumerate(table.template_bins):
        start = table.template_starts[template]
        size = table.template_starts[template + 1] - start
        for offset in range(size):
            scales[start + offset] = template_rates[template]
        for layer in range(table.factor_counts[template]):
            parameter = table.factor_parameters[template, layer]
            stride = table.factor_strides[template, layer]
            for offset in range(size):
                scales[start + offset] *= values[parameter + stride * offset]
        for offset in range(size):
            expected[first_bin + offset] += scales[start + offset] * shifted_yields[start + offset]
    return expected, shifted_yields, scales


@numba.njit(cache=True, inline="always")
def _fill_factor_terms(table: EntryTable, point: Evaluation, template: int, layer: int, terms: np.ndarray) -> None:
    """Set `terms` to the derivatives of a template's entries by its factor in `layer`.

    A factor can be 0, so nothing is divided.
    """
    start = table.template_starts[template]
    size = table.template_starts[template + 1] - start
    for offset in range(size):
        terms[offset] = point.shifted_yields[start + offset] * point.template_rates[template]
    for other_layer in range(table.factor_counts[template]):
        if other_layer != layer:
            parameter = table.factor_parameters[template, other_layer]
            stride = table.factor_strides[template, other_layer]
            for offset in range(size):
                terms[offset] *= point.values[parameter + stride * offset]


@numba.njit(cache=True, fastmath={"contract"})
def add_jacobian_terms(table: EntryTable, point: Evaluation, term_elements: np.ndarray, elements: np.ndarray) -> None:
    """Add the terms of the factors, then the rates and then the shapes to the `elements` at `term_elements`."""
    term_index = np.uint64(0)
    terms = np.empty(len(point.expected))
    for template, factor_count in enumerate(table.factor_counts):
        size = table.template_starts[template + 1] - table.template_starts[template]
        for layer in range(factor_count):
            _fill_factor_terms(table, point, template, layer, terms)
            for offset in range(size):
                elements[term_elements[term_index + offset]] += terms[offset]
            term_index += size
    # One parameter's terms in consecutive bins are consecutive elements.
    yields = point.shifted_yields * point.scales
    for rate, template in enumerate(table.rate_templates):
        start = table.template_starts[template]
        size = table.template_starts[template + ONE] - start
        first_element = term_elements[term_index]
        slope = point.relative_rate_slopes[rate]
        for offset in range(size):
            elements[first_element + offset] += slope * yields[start + offset]
        term_index += size
    for shape, parameter in enumerate(table.shape_parameters):
        start = table.shape_starts[shape]
        first_entry = table.shape_entries[shape]
        first_element = term_elements[term_index + start]
        sign = point.smooth_signs[parameter]
        for offset in range(table.shape_starts[shape + 1] - start):
            slope = table.odd_shifts[start + offset] + sign * table.even_shifts[start + offset]
            elements[first_element + offset] += slope * point.scales[first_entry + offset]


@numba.njit(cache=True, fastmath={"contract"})
def sum_weighted_terms(table: EntryTable, point: Evaluation, bin_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradient of `bin_weights` · expected through the factors and shapes, and that sum by template."""
    gradient = np.zeros(len(point.values))
    template_sums = np.empty(len(point.template_rates))
    weighted_scales = np.empty(len(point.scales))
    terms = np.empty(len(point.expected))
    for template, first_bin in enumerate(table.template_bins):
        start = table.template_starts[template]
        size = table.template_starts[template + 1] - start
        total = 0.0
        for offset in range(size):
            weighted_scales[start + offset] = bin_weights[first_bin + offset] * point.scales[start + offset]
            total += weighted_scales[start + offset] * point.shifted_yields[start + offset]
        template_sums[template] = total
        for layer in range(table.factor_counts[template]):
            parameter = table.factor_parameters[template, layer]
            stride = table.factor_strides[template, layer]
            if not stride and point.values[parameter] != 0:
                gradient[parameter] += total / point.values[parameter]
            else:
                _fill_factor_terms(table, point, template, layer, terms)
                for offset in range(size):
                    gradient[parameter + stride * offset] += bin_weights[first_bin + offset] * terms[offset]
    for shape, parameter in enumerate(table.shape_parameters):
        start = table.shape_starts[shape]
        first_entry = table.shape_entries[shape]
        sign = point.smooth_signs[parameter]
        total = 0.0
        for offset in range(table.shape_starts[shape + 1] - start):
            slope = table.odd_shifts[start + offset] + sign * table.even_shifts[start + offset]
            total += slope * weighted_scales[first_entry + offset]
        gradient[parameter] += total
    return gradient, template_sums
