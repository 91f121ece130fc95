"""Export of a `Model` as a datacard for CMS's Combine, with the histograms that the datacard names.

Combine has no free factor for each bin. So in each channel, all the processes that have such factors are replaced by
one process per bin, whose `rateParam` is a formula for their sum in that bin.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import unquote

import boost_histogram as bh
import numpy as np

from higgsjet.fits.core.explicit_statistics import convert_statistics_to_shapes
from higgsjet.fits.core.histogram_stack import HistogramStack
from higgsjet.fits.core.model import Channel, Model, Parameter, Process, list_nuisance_parameters
from higgsjet.fits.core.parameter_groups import get_parameter_group

RESERVED_NAMES = ("r", "MH", "ONE", "ZERO", "CMS_th1x", "CMS_channel", "data_obs")
DEFAULT_NUISANCE_PARAMETER = Parameter(0, (-5, 5))
MIN_VARIED_YIELD_FRACTION = 1e-3
"""The least fraction of a process that a variation leaves in a channel, since Combine rejects an empty histogram."""
SHAPE_EFFECT = "1"
"""The table cell of a process that a nuisance parameter changes through up and down histograms."""
NO_EFFECT = "-"
LABEL_COLUMN_COUNT = 2
"""The table starts with a column for the name of each row, and one for its type."""


class Datacard(NamedTuple):
    """The text of a datacard, and the contents of its shapes file."""

    text: str
    histograms: list[HistogramStack]
    """The histograms of the shapes file."""
    shapes_file: str
    """The name of that file, which the datacard expects in its own directory."""


class NameSanitizer(dict[str, str]):
    """A mapping from any name to a unique one that Combine accepts. A user's name is unchanged where possible."""

    def __init__(self) -> None:
        super().__init__()
        self._used_names = set(RESERVED_NAMES)

    def __missing__(self, name: str) -> str:
        return self.add_name(name)

    def add_name(self, name: str) -> str:
        """Assign a sanitised name to `name`, which must be new, and return it."""
        user_name = unquote(re.sub(r"^(systematic|process) ", "", name))
        stem = re.sub(r"[^A-Za-z0-9_]+", "_", user_name)
        if not stem[0].isalpha():
            stem = f"x{stem}"
        unique_name = stem
        suffix = 1
        while unique_name in self._used_names:
            suffix += 1
            unique_name = f"{stem}_{suffix}"
        self._used_names.add(unique_name)
        self[name] = unique_name
        return unique_name


class _Column(NamedTuple):
    """One column of the datacard's table, with sanitised names."""

    channel_name: str
    process_name: str
    process: Process | None
    """None for a single-bin process, whose yield is a formula."""


class _Term(NamedTuple):
    """A coefficient times a parameter, or a constant if `parameter` is empty."""

    coefficient: float
    parameter: str


_TermsByFactors = dict[tuple[str, ...], list[_Term]]


class _Shape(NamedTuple):
    values: np.ndarray
    errors: np.ndarray | None = None


def _stack_shapes(shapes: Mapping[str, _Shape]) -> list[HistogramStack]:
    """Return `shapes` as histograms with bins of unit width, in one stack for each number of bins."""
    paths_by_bin_count = defaultdict(list)
    for path, shape in shapes.items():
        paths_by_bin_count[len(shape.values)].append(path)
    stacks = []
    for bin_count, paths in paths_by_bin_count.items():
        values = np.array([shapes[path].values for path in paths], float)
        variances = np.zeros_like(values)
        for index, path in enumerate(paths):
            errors = shapes[path].errors
            if errors is not None:
                variances[index] = np.square(errors)
        axis = bh.axis.Regular(bin_count, 0, bin_count, underflow=False, overflow=False)
        stacks.append(HistogramStack(paths, [axis], values, variances))
    return stacks


def _collect_terms(processes: Sequence[Process], bin_count: int) -> list[_TermsByFactors]:
    """Return the non-zero terms of the processes' sum in each bin, grouped by the parameters that multiply them."""
    terms_by_bin: list[_TermsByFactors] = [defaultdict(list) for _ in range(bin_count)]
    for process in processes:
        first_factor = process.factors[0] if process.factors else ""
        bin_factors = [[f"{name} {bin_index}" for name in process.bin_factors] for bin_index in range(bin_count)]
        for bin_index, nominal in enumerate(process.yields.tolist()):
            terms_by_bin[bin_index][*bin_factors[bin_index], *process.factors[1:]].append(_Term(nominal, first_factor))
        if not process.shapes:
            continue
        names = list(process.shapes)
        up, down = np.array(list(process.shapes.values())).swapaxes(0, 1)
        is_linear = np.isclose(up + down, 2 * process.yields).all(axis=1)
        if process.rates or not is_linear.all():
            name = names[is_linear.argmin()]
            raise ValueError(f"{process.name} has a factor for each bin, so its variation {name} must be linear")
        changes = up - process.yields
        for index, bin_index in np.argwhere(changes).tolist():
            term = _Term(changes[index, bin_index], names[index])
            terms_by_bin[bin_index][*bin_factors[bin_index], *process.factors].append(term)
    return terms_by_bin


def _build_formula(terms_by_factors: _TermsByFactors) -> tuple[str, list[str]]:
    """Return the formula of the terms of one bin, and the parameters that it calls @0, @1 and so on."""
    placeholders: dict[str, str] = {}

    def get_placeholder(name: str) -> str:
        return placeholders.setdefault(name, f"@{len(placeholders)}")

    def format_term(term: _Term) -> str:
        coefficient = f"{term.coefficient:+.9g}"
        return f"{coefficient}*{get_placeholder(term.parameter)}" if term.parameter else coefficient

    products = []
    for factors, terms in terms_by_factors.items():
        linear_sum = "".join(format_term(term) for term in terms if term.coefficient)
        if linear_sum:
            products.append("*".join([*map(get_placeholder, factors), f"({linear_sum.lstrip('+')})"]))
    return "+".join(products), list(placeholders)


def _format_bounds(parameter: Parameter) -> str:
    low, high = parameter.bounds
    return f"[{low:g},{high:g}]"


def _format_start_and_bounds(parameter: Parameter) -> str:
    return f"{np.asarray(parameter.start).item():.7g} {_format_bounds(parameter)}"


def _format_effects(process: Process) -> dict[str, str]:
    """Return the table cell that states how each of its nuisance parameters changes `process`."""
    rate_cells = {name: f"{down:.9f}/{up:.9f}" for name, (up, down) in process.rates.items()}
    return rate_cells | dict.fromkeys(process.shapes, SHAPE_EFFECT)


class _DatacardBuilder:
    """The histograms and lines of one model's datacard."""

    def __init__(self, model: Model, shapes_file: str, strengths: Sequence[str]) -> None:
        self.model = model
        self.shapes_file = shapes_file
        self.strengths = strengths
        self.channel_names = NameSanitizer()
        self.process_names = NameSanitizer()
        self.parameter_names = NameSanitizer()
        self.shapes: dict[str, _Shape] = {}
        self.shapes_lines: list[str] = []
        self.rate_parameter_lines: list[str] = []
        self.columns: list[_Column] = []
        self.formula_parameters: dict[str, Parameter] = {}
        # Where two names collide, the one that is added first gets no suffix. Nuisance parameters take precedence.
        for name in reversed(list_nuisance_parameters(model.processes)):
            self.parameter_names.add_name(name)
        for channel in model.channels:
            self._add_channel(channel)

    def _add_channel(self, channel: Channel) -> None:
        name = self.channel_names[channel.name]
        self.shapes_lines.append(f"shapes * {name} {self.shapes_file} {name}/$PROCESS {name}/$PROCESS.$SYSTEMATIC")
        self.shapes[f"{name}/data_obs"] = _Shape(channel.observed, np.sqrt(channel.observed))
        for process in channel.processes:
            if not process.bin_factors and process.yields.sum() > 0:
                self._add_template_process(name, process)
        per_bin_processes = [process for process in channel.processes if process.bin_factors]
        for bin_index, terms in enumerate(_collect_terms(per_bin_processes, len(channel.observed))):
            self._add_single_bin_process(channel, bin_index, terms)

    def _add_template_process(self, channel_name: str, process: Process) -> None:
        """Add a process without bin factors, with its nominal and varied histograms and its free factors."""
        process_name = self.process_names[process.name]
        self.columns.append(_Column(channel_name, process_name, process))
        path = f"{channel_name}/{process_name}"
        self.shapes[path] = _Shape(process.yields, process.errors)
        for name, varied_yields in process.shapes.items():
            rates = process.rates.get(name, (1, 1))
            for side, yields, rate in zip(("Up", "Down"), varied_yields, rates, strict=True):
                is_filled = yields.sum() > MIN_VARIED_YIELD_FRACTION * process.yields.sum()
                filled_yields = yields if is_filled else MIN_VARIED_YIELD_FRACTION * process.yields
                self.shapes[f"{path}.{self.parameter_names[name]}{side}"] = _Shape(rate * filled_yields)
        # A single strength is Combine's own `r`.
        factors = [name for name in process.factors if len(self.strengths) > 1 or name != self.model.poi]
        for factor in factors:
            start_and_bounds = _format_start_and_bounds(self.model.parameters[factor])
            self.rate_parameter_lines.append(
                f"{self.parameter_names[factor]} rateParam {channel_name} {process_name} {start_and_bounds}"
            )

    def _add_single_bin_process(self, channel: Channel, bin_index: int, terms: _TermsByFactors) -> None:
        """Add the sum in one bin of the processes with bin factors, as a unit histogram that a formula scales."""
        formula, arguments = _build_formula(terms)
        if not formula:
            return
        channel_name = self.channel_names[channel.name]
        process_name = self.process_names[f"QCD bin {bin_index}"]
        self.columns.append(_Column(channel_name, process_name, None))
        bin_count = len(channel.observed)
        path = f"unit/bin{bin_index}_of_{bin_count}"
        if path not in self.shapes:
            self.shapes[path] = _Shape(np.eye(bin_count)[bin_index])
        self.shapes_lines.append(f"shapes {process_name} {channel_name} {self.shapes_file} {path}")
        argument_list = ",".join(self.parameter_names[name] for name in arguments)
        formula_name = self.parameter_names[f"{channel.name} bin {bin_index}"]
        self.rate_parameter_lines.append(
            f"{formula_name} rateParam {channel_name} {process_name} {formula} {argument_list}"
        )
        for name in arguments:
            if name not in self.formula_parameters:
                self.formula_parameters[name] = self._get_parameter(name)

    def _get_parameter(self, name: str) -> Parameter:
        """Return the model's parameter `name`, or one bin of a per-bin parameter, or else a nuisance parameter."""
        parameters = self.model.parameters
        if name in parameters:
            return parameters[name]
        base_name, _, bin_index = name.rpartition(" ")
        if base_name not in parameters:
            return DEFAULT_NUISANCE_PARAMETER
        per_bin_parameter = parameters[base_name]
        return replace(per_bin_parameter, start=np.take(per_bin_parameter.start, int(bin_index), mode="clip"))

    def _number_processes(self) -> dict[str, int]:
        """Return Combine's number of each process: 0, −1 and so on for signals, and 1, 2 and so on for the others."""
        signals = dict.fromkeys(
            column.process_name
            for column in self.columns
            if column.process and set(column.process.factors) & set(self.strengths)
        )
        backgrounds = dict.fromkeys(
            column.process_name for column in self.columns if column.process_name not in signals
        )
        numbers = {name: -index for index, name in enumerate(signals)}
        return numbers | {name: number for number, name in enumerate(backgrounds, 1)}

    def _iter_table_lines(self, nuisance_parameters: Sequence[str]) -> Iterator[str]:
        """Yield the aligned table of the processes and of the effects of `nuisance_parameters` on them."""
        process_numbers = self._number_processes()
        rows = [
            ["bin", "", *(column.channel_name for column in self.columns)],
            ["process", "", *(column.process_name for column in self.columns)],
            ["process", "", *(str(process_numbers[column.process_name]) for column in self.columns)],
            ["rate", "", *("-1" for _ in self.columns)],
        ]
        # Most cells have no effect, so only the others are visited.
        cells_by_name: dict[str, dict[int, str]] = {name: {} for name in nuisance_parameters}
        for index, column in enumerate(self.columns, LABEL_COLUMN_COUNT):
            for name, cell in _format_effects(column.process).items() if column.process else ():
                cells_by_name[name][index] = cell
        widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
        for name, cells in cells_by_name.items():
            cells |= {0: self.parameter_names[name], 1: "shape?" if SHAPE_EFFECT in cells.values() else "lnN"}
            for index, cell in cells.items():
                widths[index] = max(widths[index], len(cell))
        for row in rows:
            yield " ".join(map(str.ljust, row, widths)).rstrip()
        empty_row = [NO_EFFECT.ljust(width) for width in widths]
        for cells in cells_by_name.values():
            row = empty_row.copy()
            for index, cell in cells.items():
                row[index] = cell.ljust(widths[index])
            yield " ".join(row).rstrip()

    def _iter_group_lines(self, nuisance_parameters: Sequence[str], groups: Mapping[str, str]) -> Iterator[str]:
        """Yield a line for each group. One that `groups` does not name has its built-in group, or its own."""
        group_names = NameSanitizer()
        members_by_group: dict[str, list[str]] = defaultdict(list)
        for name in nuisance_parameters:
            members_by_group[group_names[groups.get(name) or get_parameter_group(name, {})]].append(
                self.parameter_names[name]
            )
        for group, members in members_by_group.items():
            yield f"{group} group = {' '.join(members)}"

    def iter_lines(self, groups: Mapping[str, str]) -> Iterator[str]:
        """Yield the lines of the datacard."""
        names = self.parameter_names
        if len(self.strengths) > 1:
            pois = ",".join(names[strength] for strength in self.strengths)
            yield f"# Fit it with --redefineSignalPOIs {pois} --setParameters r=1 --freezeParameters r"
        yield from ("imax *", "jmax *", "kmax *", *self.shapes_lines)
        yield " ".join(["bin", *(self.channel_names[channel.name] for channel in self.model.channels)])
        yield " ".join(["observation", *("-1" for _ in self.model.channels)])

        table_nuisances = list_nuisance_parameters([column.process for column in self.columns if column.process])
        yield from self._iter_table_lines(table_nuisances)
        for name, parameter in self.formula_parameters.items():
            yield f"{names[name]} extArg {_format_start_and_bounds(parameter)}"
        linear_shapes = {name for process in self.model.processes if process.bin_factors for name in process.shapes}
        formula_nuisances = [name for name in self.formula_parameters if name in linear_shapes]
        for name in formula_nuisances:
            yield f"{names[name]} param 0 1 {_format_bounds(self.formula_parameters[name])}"
        yield from self.rate_parameter_lines
        for name, parameter in self.model.parameters.items():
            if parameter.fixed and name in names:
                yield f"nuisance edit freeze {names[name]}"
        yield from self._iter_group_lines([*table_nuisances, *formula_nuisances], groups)
        yield "* autoMCStats 0 1"


def build_datacard(
    model: Model, shapes_file: str, strengths: Sequence[str] = (), groups: Mapping[str, str] = {}
) -> Datacard:
    """Return the datacard of `model`.

    Args:
        model: Its parameter of interest becomes Combine's `r`, if it is the only strength.
        shapes_file: The name of the file, in the datacard's directory, that will hold the histograms.
        strengths: The signal strengths. If there are several, each is a `rateParam`, and `r` scales them all.
        groups: The group of each nuisance parameter, by the parameter's name.
    """
    model = replace(model, channels=[convert_statistics_to_shapes(channel, model.poi) for channel in model.channels])
    builder = _DatacardBuilder(model, shapes_file, strengths or [model.poi])
    return Datacard("\n".join(builder.iter_lines(groups)) + "\n", _stack_shapes(builder.shapes), shapes_file)
