"""A model of simulated templates with its likelihood, its best fit and its exports."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import NamedTuple, Self
from urllib.parse import unquote

import numpy as np
from scipy.sparse import csr_array, diags_array

from higgsjet.fits.core import goodness_of_fit
from higgsjet.fits.core.combine import Datacard, build_datacard
from higgsjet.fits.core.model import MU, Model, Workspace, list_nuisance_parameters
from higgsjet.fits.core.parameter_groups import get_parameter_group
from higgsjet.fits.likelihood import FitResult, Likelihood
from higgsjet.results import FittedSpectrum
from higgsjet.template_results import FittedAxis

MIN_P_VALUE = 0.01
"""A lower goodness of fit is reported in a note."""
MAX_FREE_FACTOR = 100.0


class ChannelBins(NamedTuple):
    """The relation of a channel to the histogram that it is part of."""

    name: str
    mask: np.ndarray
    """Which bins of the flattened histogram the channel has."""


class Prediction(NamedTuple):
    """The expected events in each bin of a flattened histogram."""

    processes: dict[str, np.ndarray]
    error: np.ndarray
    """The uncertainty of the sum of the processes that μ does not scale."""

    def replace_bins(self, mask: np.ndarray, other: Self) -> Self:
        """Return a copy with the values of `other` in the bins `mask`."""
        processes = {
            name: np.where(mask, other.processes.get(name, 0), self.processes.get(name, 0))
            for name in self.processes | other.processes
        }
        return type(self)(processes, np.where(mask, other.error, self.error))

    def build_spectrum(
        self, title: str, axes: Sequence[FittedAxis], observed: list[float | None], signals: Collection[str] = ()
    ) -> FittedSpectrum:
        """Return the record of this prediction. The processes that are not in `signals` are its backgrounds."""
        axis = axes[0]
        if len(axes) > 1:
            bin_count = prod(len(axis.edges) - 1 for axis in axes)
            axis = FittedAxis(label=f"Bin of {' × '.join(axis.label for axis in axes)}", edges=[*range(bin_count + 1)])
        return FittedSpectrum(
            title=title,
            axis_label=axis.label,
            edges=axis.edges,
            observed=observed,
            backgrounds={name: yields.tolist() for name, yields in self.processes.items() if name not in signals},
            signals={name: yields.tolist() for name, yields in self.processes.items() if name in signals},
            error=self.error.tolist(),
        )


@dataclass(frozen=True)
class TemplateModel:
    """A model whose processes are named `KIND NAME`, where NAME is that of the config's process."""

    model: Model
    channels: Mapping[str, Sequence[ChannelBins]]
    """The channels that each histogram is the sum of."""
    groups: Mapping[str, str] = field(default_factory=dict)
    """The groups of the user's systematics."""

    @cached_property
    def likelihood(self) -> Likelihood:
        return Likelihood(self.model.build_workspace())

    @cached_property
    def best_fit(self) -> FitResult:
        """The fit to the model's observations. Raises `FitError` if it finds no minimum."""
        return self.likelihood.fit(self.likelihood.data)

    def list_nuisance_parameters(self) -> list[str]:
        """Return the names of the rate and shape variations."""
        return list_nuisance_parameters(self.model.processes)

    def compute_p_value(self, fit: FitResult) -> float:
        """Return the p-value of the deviance of `fit`."""
        return goodness_of_fit.compute_deviance_p_value(self.likelihood, self.likelihood.data, fit)

    def export(self, name: str, strengths: Sequence[str] = ()) -> tuple[Workspace, Datacard]:
        """Return the workspace and the datacard, whose files will be called `name`. See `build_datacard`."""
        groups = {parameter: get_parameter_group(parameter, self.groups) for parameter in self.likelihood.index}
        return self.model.build_workspace(), build_datacard(self.model, f"{name}.shapes.root", strengths, groups)

    def _build_projection(self, histogram: str) -> csr_array:
        """Return the 0/1 matrix of shape (model bins, histogram bins) that sums the channels of `histogram`."""
        channels = self.channels[histogram]
        model_bins = np.arange(self.likelihood.bin_count)
        rows = np.concatenate([model_bins[self.likelihood.bins[channel.name]] for channel in channels])
        columns = np.concatenate([np.flatnonzero(channel.mask) for channel in channels])
        return csr_array((np.ones(len(rows)), (rows, columns)), (len(model_bins), len(channels[0].mask)))

    def project_observations(self, histogram: str) -> list[float | None]:
        """Return the observed events in each bin of `histogram`, and None where no channel has that bin."""
        projection = self._build_projection(histogram)
        counts = self.likelihood.data.counts @ projection
        return np.where(projection.sum(axis=0) > 0, counts, np.array(None)).tolist()

    def project_prediction(
        self,
        histogram: str,
        fit: FitResult | None = None,
        parameters: Mapping[str, np.ndarray] = {},
        ignored_parameters: Sequence[str] = (),
    ) -> Prediction:
        """Return the expected events of `histogram` in `fit`, with their post-fit uncertainty.

        Without `fit`, the values are the starting ones except for `parameters`, and the uncertainty is the prior one
        of all but `ignored_parameters`.
        """
        likelihood = self.likelihood
        projection = self._build_projection(histogram)
        values = likelihood.replace_values(likelihood.start, parameters) if fit is None else fit.values
        is_background = np.ones(len(values))
        is_background[likelihood.index.get(MU, slice(0))] = 0
        jacobian = diags_array(is_background, format="csr") @ likelihood.compute_jacobian(values * is_background)
        derivatives = jacobian @ projection
        if fit is None:
            widths = likelihood.replace_values(likelihood.data.widths, dict.fromkeys(ignored_parameters, 0))
            variances = np.where(np.isfinite(widths) & ~likelihood.fixed, widths, 0) ** 2 @ derivatives.power(2)
        else:
            variances = fit.propagate_variances(derivatives)
        return Prediction(self._sum_processes(values, projection), np.sqrt(variances))

    def extrapolate_fit(
        self, histogram: str, fitted_model: Self, fit: FitResult, ignored_parameters: Sequence[str] = ()
    ) -> Prediction:
        """Return `project_prediction` at the rates and systematics of `fit`, whose `fitted_model` lacks some bins."""
        parameters = {
            name: fit.values[indices]
            for name, indices in fitted_model.likelihood.index.items()
            if fitted_model.likelihood.kinds[name] != "staterror" and name in self.likelihood.index
        }
        return self.project_prediction(histogram, None, parameters, ignored_parameters)

    def _sum_processes(self, values: np.ndarray, projection: csr_array) -> dict[str, np.ndarray]:
        """Return the projected yields of each of the config's processes that has any."""
        sums: dict[str, np.ndarray] = {}
        sample_yields = self.likelihood.compute_sample_yields(values) @ projection
        for sample, yields in zip(self.likelihood.samples, sample_yields, strict=True):
            process = unquote(sample.rpartition(" ")[2])
            sums[process] = sums.get(process, 0) + yields
        return {process: yields for process, yields in sums.items() if yields.any()}
