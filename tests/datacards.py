"""A reader that evaluates a datacard as Combine's manual describes. It covers the cards that the search writes."""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import uproot

VALID_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")


class Column(NamedTuple):
    channel: str
    process: str
    process_number: int
    """It is 0 or negative for a signal."""


def _compute_smooth_sign(x):
    """Return the sign of `x`, smoothed within ±1."""
    return np.sign(x) if abs(x) >= 1 else (3 * x**5 - 10 * x**3 + 15 * x) / 8


def _compute_log_normal_factor(down, up, pull):
    """Return an asymmetric log-normal factor, whose exponent changes smoothly between the two sides within ±σ/2."""
    up_exponent = np.log(up)
    down_exponent = -np.log(down)
    asymmetry = _compute_smooth_sign(2 * pull) * (up_exponent - down_exponent) / 2
    return np.exp(pull * ((up_exponent + down_exponent) / 2 + asymmetry))


class Datacard:
    """The datacard at `path`, with its shapes file.

    Attributes:
        systematics: The cells of each nuisance parameter's row in the table.
        gaussian: The parameters that a `param` line constrains to 0 ± 1.
        frozen: The fixed parameters.
        groups: The members of each group of nuisance parameters.
        start: The starting value of every parameter.
    """

    def __init__(self, path):
        lines = [line.split() for line in path.read_text().splitlines() if not line.startswith("#")]
        header_rows = [words[1:] for words in lines if words[0] in ("bin", "process")]
        self.channels, column_channels, column_processes, process_numbers = header_rows
        cells = zip(column_channels, column_processes, map(int, process_numbers), strict=True)
        self.columns = [Column(*column_cells) for column_cells in cells]

        shapes_lines = [words[1:] for words in lines if words[0] == "shapes"]
        self.shape_paths = {(channel, process): paths for process, channel, _, *paths in shapes_lines}
        (file_name,) = {file_name for _, _, file_name, *_ in shapes_lines}
        self.file = uproot.open(path.parent / file_name)

        self.systematics = {words[0]: words[2:] for words in lines if words[1] in ("lnN", "shape?")}
        self.gaussian = {words[0] for words in lines if words[1:4] == ["param", "0", "1"]}
        self.frozen = {words[3] for words in lines if words[:3] == ["nuisance", "edit", "freeze"]}
        self.groups = {words[0]: words[3:] for words in lines if words[1] == "group"}
        self.start = {"r": 1.0} | dict.fromkeys(self.systematics, 0.0)
        self.start |= {words[0]: float(words[2]) for words in lines if words[1] == "extArg"}
        self.formulas = defaultdict(list)
        for words in lines:
            if words[1] == "rateParam":
                self._add_rate_parameter(*words)

        names = [*self.channels, *column_processes, *self.start, *self.groups]
        assert all(map(VALID_NAME.fullmatch, names))
        assert len(set(self.channels)) == len(self.channels)

    def _add_rate_parameter(self, name, _keyword, channel, process, start_or_formula, bounds_or_arguments):
        if bounds_or_arguments.startswith("["):
            self.start[name] = float(start_or_formula)
            self.formulas[channel, process].append(("@0", [name]))
        else:
            self.formulas[channel, process].append((start_or_formula, bounds_or_arguments.split(",")))

    def _read_histogram(self, channel, process, variation=""):
        paths = self.shape_paths.get((channel, process)) or self.shape_paths[channel, "*"]
        pattern = paths[1] if variation else paths[0]
        return self.file[pattern.replace("$PROCESS", process).replace("$SYSTEMATIC", variation)]

    def read_observed(self):
        """Return the observed events in the bins of all channels."""
        return np.concatenate([self._read_histogram(channel, "data_obs").values() for channel in self.channels])

    def _compute_column_yields(self, column_index, values):
        channel, process, process_number = self.columns[column_index]
        nominal = self._read_histogram(channel, process).values()
        shape = nominal
        factor = values["r"] if process_number <= 0 else 1
        for name, cells in self.systematics.items():
            cell = cells[column_index]
            pull = values[name]
            if cell == "1":
                # Combine splits a shape variation into a log-normal rate and a shift that preserves the total.
                down = self._read_histogram(channel, process, f"{name}Down").values()
                up = self._read_histogram(channel, process, f"{name}Up").values()
                factor *= _compute_log_normal_factor(down.sum() / nominal.sum(), up.sum() / nominal.sum(), pull)
                down_shift = down * nominal.sum() / down.sum() - nominal
                up_shift = up * nominal.sum() / up.sum() - nominal
                shape = shape + pull / 2 * (
                    up_shift - down_shift + (up_shift + down_shift) * _compute_smooth_sign(pull)
                )
            elif cell != "-":
                factor *= _compute_log_normal_factor(*map(float, cell.split("/")), pull)
        for formula, arguments in self.formulas[channel, process]:
            expression = re.sub(r"@(\d+)", r"arguments[\1]", formula)
            factor *= eval(expression, {"arguments": [values[name] for name in arguments]})
        return factor * shape

    def _sum_columns(self, arrays):
        """Return the bins of all channels, with the `arrays` of each channel's columns summed."""
        sums = dict.fromkeys(self.channels, 0)
        for column, array in zip(self.columns, arrays, strict=True):
            sums[column.channel] = sums[column.channel] + array
        return np.concatenate(list(sums.values()))

    def compute_expected(self, changes):
        """Return the expected events in each bin, with the parameters at `start` except for `changes`."""
        values = self.start | changes
        return self._sum_columns(self._compute_column_yields(index, values) for index in range(len(self.columns)))

    def sum_variances(self):
        """Return the simulation's variance in each bin, which autoMCStats uses."""
        histograms = [self._read_histogram(column.channel, column.process) for column in self.columns]
        return self._sum_columns(histogram.variances() for histogram in histograms)
