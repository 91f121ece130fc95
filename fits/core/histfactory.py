"""The expected events of a pyhf workspace as a function of its parameters, with exact derivatives.

Every modifier of pyhf is supported, with its default interpolation: code 4 for rates, and 4p for shapes. Only the
entries that a modifier changes are stored, so the cost grows linearly with the workspace's size, not quadratically.

A *template* is one sample in one channel, and an *entry* is one bin of one template.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from higgsjet.errors import UserError
from higgsjet.fits.core import yield_kernels
from higgsjet.fits.core.interpolation import compute_rate_coefficients, compute_smooth_abs, compute_template_rates
from higgsjet.fits.core.model import Workspace
from higgsjet.fits.core.yield_kernels import EntryTable, Evaluation

STATISTICAL_KINDS = ("staterror", "shapesys")
PER_BIN_KINDS = ("shapefactor", *STATISTICAL_KINDS)
FACTOR_KINDS = (*PER_BIN_KINDS, "normfactor", "lumi")
"""The modifier types whose parameter multiplies the yields directly."""
VARIATION_KINDS = ("normsys", "histosys")
"""The modifier types whose parameter interpolates between an up and a down variation."""
MODIFIER_KINDS = (*FACTOR_KINDS, *VARIATION_KINDS)


class _Template(NamedTuple):
    channel: str
    sample: dict[str, Any]


class _Modifier(NamedTuple):
    template_index: int
    channel: str
    name: str
    data: Any


def _concatenate_arrays(arrays: list[Any], dtype: type = float) -> np.ndarray:
    """Return `arrays` concatenated as `dtype`. Unlike NumPy's function, this accepts an empty list."""
    return np.concatenate([np.zeros(0, dtype), *arrays]).astype(dtype)


def _expand_ranges(starts: np.ndarray, sizes: np.ndarray, strides: np.ndarray | None = None) -> np.ndarray:
    """Return the concatenated arithmetic sequences with these `starts` and `sizes`. The default stride is 1."""
    offsets = np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return np.repeat(starts, sizes) + (offsets if strides is None else offsets * np.repeat(strides, sizes))


def _list_templates(spec: Workspace, bin_counts: Mapping[str, int]) -> list[_Template]:
    """Return the templates in the alphabetical order of the channels, in which pyhf numbers a parameter's bins."""
    templates = []
    for channel in sorted(spec["channels"], key=lambda channel: channel["name"]):
        name = channel["name"]
        for sample in channel["samples"]:
            if len(sample["data"]) != bin_counts[name]:
                raise UserError(
                    f"the sample {sample['name']} has {len(sample['data'])} bins, "
                    f"but its channel {name} has {bin_counts[name]}"
                )
            templates.append(_Template(name, sample))
    return templates


def _group_modifiers(templates: Sequence[_Template]) -> dict[str, list[_Modifier]]:
    """Return the modifiers of all `templates` by their type. One that is repeated on a template counts once."""
    modifiers: dict[str, list[_Modifier]] = defaultdict(list)
    for template_index, (channel, sample) in enumerate(templates):
        unique_modifiers = {(modifier["type"], modifier["name"]): modifier["data"] for modifier in sample["modifiers"]}
        for (kind, name), data in unique_modifiers.items():
            if kind not in MODIFIER_KINDS:
                raise UserError(f"the modifier {name} has the type {kind}, which pyhf does not define")
            modifiers[kind].append(_Modifier(template_index, channel, name, data))
    return modifiers


class YieldModel:
    """The expected events of a workspace. The bins are in the order of the workspace's channels.

    Attributes:
        bins: The slice of each channel in an array of bins.
        samples: The names of the samples.
        index: The slice of each parameter name in an array of values.
        kinds: The modifier type of each parameter name.
        totals: The nominal yield that each parameter of a staterror or a shapesys scales, and 0 for the others.
        variances: The variance of that yield.
    """

    def __init__(self, spec: Workspace) -> None:
        bin_counts = {channel["name"]: len(channel["samples"][0]["data"]) for channel in spec["channels"]}
        self.bins: dict[str, slice] = {}
        self.bin_count = 0
        for channel, bin_count in bin_counts.items():
            self.bins[channel] = slice(self.bin_count, self.bin_count + bin_count)
            self.bin_count += bin_count
        templates = _list_templates(spec, bin_counts)
        self._index_entries(templates)
        modifiers = _group_modifiers(templates)
        self._index_parameters(modifiers, bin_counts)
        self._read_factors(modifiers)
        self._read_rates(modifiers["normsys"])
        self._read_shapes(modifiers["histosys"])
        self._build_jacobian_pattern()
        self._table = EntryTable(
            nominal=self.nominal,
            template_starts=np.append(self._template_starts, len(self.nominal)).astype(np.uint64),
            template_bins=self._template_bins.astype(np.uint64),
            factor_parameters=self._factor_parameters.astype(np.uint64),
            factor_strides=self._factor_strides.astype(np.uint64),
            factor_counts=self._factor_counts,
            rate_templates=self._rate_templates.astype(np.uint64),
            shape_parameters=self._shape_parameters.astype(np.uint64),
            shape_entries=self._shape_entries.astype(np.uint64),
            shape_starts=np.append(0, np.cumsum(self._shape_sizes)).astype(np.uint64),
            odd_shifts=self._odd_shifts,
            even_shifts=self._even_shifts,
        )

    def _index_entries(self, templates: Sequence[_Template]) -> None:
        """Store the nominal yield of each entry, and the indices of its bin and sample."""
        self.samples = list(dict.fromkeys(template.sample["name"] for template in templates))
        self.nominal = _concatenate_arrays([template.sample["data"] for template in templates])
        self._template_sizes = np.array([len(template.sample["data"]) for template in templates])
        self._template_starts = np.cumsum(self._template_sizes) - self._template_sizes
        self._template_bins = np.array([self.bins[template.channel].start for template in templates])
        self._entry_bins = _expand_ranges(self._template_bins, self._template_sizes)
        sample_indices = [self.samples.index(template.sample["name"]) for template in templates]
        self._entry_samples = np.repeat(sample_indices, self._template_sizes)

    def _index_parameters(self, modifiers: Mapping[str, list[_Modifier]], bin_counts: Mapping[str, int]) -> None:
        """Assign each parameter name its slice of the values. Raise `UserError` for a name that cannot be shared."""
        self.kinds: dict[str, str] = {}
        self._channel_offsets: dict[tuple[str, str], int] = {}
        """Where the bins of each channel start within a staterror, which has separate values for each channel."""
        sizes: dict[str, int] = {}
        for kind in MODIFIER_KINDS:
            if kind not in PER_BIN_KINDS:
                for name in dict.fromkeys(modifier.name for modifier in modifiers[kind]):
                    self._register_kind(name, kind)
                    sizes.setdefault(name, 1)
                continue
            for _, channel, name, _ in modifiers[kind]:
                self._register_kind(name, kind)
                bin_count = bin_counts[channel]
                if kind == "staterror" and (name, channel) not in self._channel_offsets:
                    self._channel_offsets[name, channel] = sizes.get(name, 0)
                    sizes[name] = sizes.get(name, 0) + bin_count
                elif sizes.setdefault(name, bin_count) < bin_count:
                    raise UserError(
                        f"the {kind} {name} has {sizes[name]} bins, but the channel {channel} has {bin_count}"
                    )
        boundaries = np.cumsum([0, *sizes.values()]).tolist()
        self.index = {name: slice(boundaries[i], boundaries[i + 1]) for i, name in enumerate(sizes)}
        self.parameter_count = boundaries[-1]

    def _register_kind(self, name: str, kind: str) -> None:
        """Record the modifier type of `name`. Raise `UserError` if an earlier modifier cannot share that name."""
        if name not in self.kinds:
            self.kinds[name] = kind
            return
        first_kind = self.kinds[name]
        is_compatible = first_kind == kind or {first_kind, kind} == set(VARIATION_KINDS)
        if kind == "shapesys" or not is_compatible:
            raise UserError(f"the name {name} can't be shared by a {first_kind} and a {kind}")

    def _read_factors(self, modifiers: Mapping[str, list[_Modifier]]) -> None:
        """Store the parameters that multiply each template. Layer k holds each template's k-th factor."""
        template_count = len(self._template_sizes)
        factor_templates = [modifier.template_index for kind in FACTOR_KINDS for modifier in modifiers[kind]]
        self._factor_counts = np.bincount(factor_templates, minlength=template_count)
        self._factor_parameters = np.zeros((template_count, self._factor_counts.max()), int)
        self._factor_strides = np.zeros_like(self._factor_parameters)
        self.totals = np.zeros(self.parameter_count)
        self.variances = np.zeros(self.parameter_count)
        next_layers = [0] * template_count
        for kind in FACTOR_KINDS:
            for template_index, channel, name, data in modifiers[kind]:
                layer = next_layers[template_index]
                next_layers[template_index] += 1
                first_parameter = self.index[name].start + self._channel_offsets.get((name, channel), 0)
                self._factor_parameters[template_index, layer] = first_parameter
                self._factor_strides[template_index, layer] = kind in PER_BIN_KINDS
                if kind in STATISTICAL_KINDS:
                    first_entry = self._template_starts[template_index]
                    bin_count = self._template_sizes[template_index]
                    parameters = slice(first_parameter, first_parameter + bin_count)
                    self.totals[parameters] += self.nominal[first_entry : first_entry + bin_count]
                    self.variances[parameters] += np.square(np.maximum(data, 0) if kind == "shapesys" else data)

    def _list_parameters(self, modifiers: Sequence[_Modifier]) -> np.ndarray:
        """Return the index of each modifier's parameter."""
        return np.array([self.index[modifier.name].start for modifier in modifiers], int)

    def _read_rates(self, modifiers: Sequence[_Modifier]) -> None:
        """Store the normsys `modifiers`. Raise `UserError` if a factor is not positive."""
        self._rate_templates = np.array([modifier.template_index for modifier in modifiers], int)
        self._rate_parameters = self._list_parameters(modifiers)
        up = np.array([modifier.data["hi"] for modifier in modifiers], float)
        down = np.array([modifier.data["lo"] for modifier in modifiers], float)
        lower_factors = np.minimum(up, down)
        if np.any(lower_factors <= 0):
            name = modifiers[int(np.argmin(lower_factors))].name
            raise UserError(f"the normsys {name} has the factor {lower_factors.min():g}, which is not positive")
        self._rate_coefficients = compute_rate_coefficients(up, down)

    def _read_shapes(self, modifiers: Sequence[_Modifier]) -> None:
        """Store the odd and even parts of each histosys, from the first to the last entry that it changes."""
        templates = np.array([modifier.template_index for modifier in modifiers], int)
        sizes = self._template_sizes[templates]
        entries = _expand_ranges(self._template_starts[templates], sizes)
        up = _concatenate_arrays([modifier.data["hi_data"] for modifier in modifiers]) - self.nominal[entries]
        down = _concatenate_arrays([modifier.data["lo_data"] for modifier in modifiers]) - self.nominal[entries]
        changed_indices = np.flatnonzero((up != 0) | (down != 0))
        boundaries = np.searchsorted(changed_indices, np.append(0, np.cumsum(sizes)))
        is_used = np.diff(boundaries) > 0
        first_indices = changed_indices[boundaries[:-1][is_used]]
        self._shape_sizes = changed_indices[boundaries[1:][is_used] - 1] + 1 - first_indices
        self._shape_entries = entries[first_indices]
        self._shape_parameters = self._list_parameters(modifiers)[is_used]
        kept_indices = _expand_ranges(first_indices, self._shape_sizes)
        self._odd_shifts = (up[kept_indices] - down[kept_indices]) / 2
        self._even_shifts = (up[kept_indices] + down[kept_indices]) / 2

    def _build_jacobian_pattern(self) -> None:
        """Store the Jacobian's CSR structure, and the element to which each term of `compute_jacobian` is added."""
        has_factor = np.arange(self._factor_parameters.shape[1]) < self._factor_counts[:, None]
        templates = np.append(np.nonzero(has_factor)[0], self._rate_templates)
        parameters = np.concatenate(
            [self._factor_parameters[has_factor], self._rate_parameters, self._shape_parameters]
        )
        first_bins = np.append(self._template_bins[templates], self._entry_bins[self._shape_entries])
        sizes = np.append(self._template_sizes[templates], self._shape_sizes)
        strides = np.ones(len(sizes), int)
        strides[: has_factor.sum()] += self.bin_count * self._factor_strides[has_factor]
        term_indices = _expand_ranges(parameters * self.bin_count + first_bins, sizes, strides)
        # The terms come in ascending runs, which a stable sort merges quickly.
        order = np.argsort(term_indices, kind="stable")
        sorted_indices = term_indices[order]
        is_new = np.diff(sorted_indices, prepend=-1) > 0
        flat_indices = sorted_indices[is_new]
        self._term_elements = np.empty(len(order), np.uint32)
        self._term_elements[order] = np.cumsum(is_new) - 1
        rows, columns = np.divmod(flat_indices, self.bin_count)
        self._jacobian_columns = columns.astype(np.int32)
        self._jacobian_row_starts = np.searchsorted(rows, np.arange(self.parameter_count + 1)).astype(np.int32)

    def evaluate_yields(self, values: np.ndarray) -> Evaluation:
        """Return the expected events at the parameter `values`, with the terms that their derivatives need."""
        values = np.ascontiguousarray(values, float)
        smooth_abs, smooth_signs = compute_smooth_abs(values)
        template_rates, relative_slopes = compute_template_rates(
            self._rate_coefficients, self._rate_parameters, self._rate_templates, values, len(self._template_sizes)
        )
        expected, shifted_yields, scales = yield_kernels.compute_entry_terms(
            self._table, values, smooth_abs, template_rates, self.bin_count
        )
        return Evaluation(expected, values, shifted_yields, scales, template_rates, relative_slopes, smooth_signs)

    def compute_expected(self, values: np.ndarray) -> np.ndarray:
        """Return the expected events in each bin at the parameter `values`."""
        return self.evaluate_yields(values).expected

    def compute_sample_yields(self, values: np.ndarray) -> np.ndarray:
        """Return the expected events at the parameter `values`, as a (samples, bins) array."""
        point = self.evaluate_yields(values)
        sample_count = len(self.samples)
        flat_indices = self._entry_samples * self.bin_count + self._entry_bins
        yields = np.bincount(flat_indices, point.shifted_yields * point.scales, sample_count * self.bin_count)
        return yields.reshape(sample_count, -1)

    def compute_jacobian(self, values: np.ndarray) -> csr_array:
        """Return the derivatives of `compute_expected`, as a sparse (parameters, bins) array of fixed structure."""
        elements = self.compute_jacobian_elements(self.evaluate_yields(values))
        return csr_array(
            (elements, self._jacobian_columns, self._jacobian_row_starts), shape=(self.parameter_count, self.bin_count)
        )

    def compute_jacobian_elements(self, point: Evaluation) -> np.ndarray:
        """Return the stored elements of `compute_jacobian` at `point`."""
        elements = np.zeros(len(self._jacobian_columns))
        yield_kernels.add_jacobian_terms(self._table, point, self._term_elements, elements)
        return elements

    def multiply_by_jacobian(self, point: Evaluation, bin_weights: np.ndarray) -> np.ndarray:
        """Return the product of the Jacobian at `point` and `bin_weights`, without building the Jacobian."""
        gradient, template_sums = yield_kernels.sum_weighted_terms(self._table, point, bin_weights)
        rate_terms = template_sums[self._rate_templates] * point.relative_rate_slopes
        return gradient + np.bincount(self._rate_parameters, rate_terms, self.parameter_count)
