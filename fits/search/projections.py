"""The observed and expected events in each mass bin, summed over some of a model's channels, for the figures."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array, diags_array

from higgsjet.fits.core.model import MU, PROCESS, format_label
from higgsjet.fits.likelihood import FitResult
from higgsjet.fits.search.band_model import BandModel
from higgsjet.search_results import Projection, PtBin


class Projector:
    """Projects a model's signal regions onto the mass: post-fit with `best_fit`, and pre-fit without.

    A band that was merged into a looser one counts as that band.
    """

    def __init__(self, model: BandModel, best_fit: FitResult | None = None) -> None:
        self._model = model
        self._best_fit = best_fit
        self._coordinates = model.bin_coordinates
        self._signal_inputs = [category.inputs for category in model.categories if not category.inputs.is_control]
        likelihood = model.likelihood
        values = likelihood.start if best_fit is None else best_fit.values
        self._yields_by_sample = dict(zip(likelihood.samples, likelihood.compute_sample_yields(values), strict=True))
        if best_fit:
            # The signal is left out of the uncertainty, since the figures show it apart from the background.
            is_background = np.ones(len(values))
            if MU in likelihood.index:  # blinding can hide all of the signal
                is_background[likelihood.at(MU)] = 0
            jacobian = likelihood.compute_jacobian(values * is_background)
            self._background_jacobian = diags_array(is_background, format="csr") @ jacobian

    def project_by_band(self, bin_mask: np.ndarray | bool = True) -> dict[int, Projection]:
        """Return each band's projection, summed over the signal regions' bins in `bin_mask`."""
        bin_mask = bin_mask & (self._coordinates.mass >= 0)
        bands = self._coordinates.band
        return {int(band): self._project_bins(bin_mask & (bands == band)) for band in np.unique(bands[bin_mask])}

    def project_by_pt_bin(self) -> Iterator[PtBin]:
        """Yield the projections of each signal region and pT bin, summed over the eras."""
        pt_edges_by_region = {inputs.region: inputs.pt_edges for inputs in self._signal_inputs}
        for region, pt_edges in pt_edges_by_region.items():
            is_category_in_region = np.array([category.inputs.region == region for category in self._model.categories])
            is_in_region = is_category_in_region[self._coordinates.category]
            for pt_bin in range(len(pt_edges) - 1):
                projections = self.project_by_band(is_in_region & (self._coordinates.pt == pt_bin))
                if projections:
                    yield PtBin(region=region, pt=(pt_edges[pt_bin], pt_edges[pt_bin + 1]), bands=projections)

    def _project_bins(self, bin_mask: np.ndarray) -> Projection:
        """Return the sum of the likelihood's bins in `bin_mask` for each mass bin."""
        bins = np.flatnonzero(bin_mask)
        shape = (self._model.settings.mass_bin_count, len(bin_mask))
        summation = csr_array((np.ones(len(bins)), (self._coordinates.mass[bins], bins)), shape)

        simulated = {}
        for process in dict.fromkeys(process for inputs in self._signal_inputs for process in inputs.templates):
            sample = format_label(PROCESS, process)
            if sample in self._yields_by_sample:
                simulated[process] = summation @ self._yields_by_sample[sample]
        qcd = summation @ sum(self._yields_by_sample.values()) - sum(simulated.values())

        error = None
        if self._best_fit:
            error = np.sqrt(self._best_fit.propagate_variances(self._background_jacobian @ summation.T)).tolist()

        is_fitted = summation.sum(axis=1) > 0
        observed = summation @ self._model.likelihood.data.counts
        return Projection(
            observed=np.where(is_fitted, observed, np.array(None)).tolist(),
            qcd=qcd.tolist(),
            simulated={process: yields.tolist() for process, yields in simulated.items()},
            error=error,
        )
