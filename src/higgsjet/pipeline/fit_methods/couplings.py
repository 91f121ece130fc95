"""The scan of κt and κg with a known background, without a tagger and with the primary one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import hist
import numpy as np

from higgsjet.config import Config
from higgsjet.fits.eft.settings import EftSettings
from higgsjet.fits.eft.weights import TERMS, compute_spectrum_weights
from higgsjet.fits.mass_fit.model import build_mass_histogram
from higgsjet.fits.mass_fit.settings import FitSettings
from higgsjet.pipeline.fit_methods.base import FitMethod, FitOutput, HistogramRequests
from higgsjet.pipeline.histogramming import SampleHistograms
from higgsjet.processors.histograms import DerivedColumn, EventTable
from higgsjet.processors.layouts.base import WEIGHT_BRANCHES
from higgsjet.progress import show_progress
from higgsjet.reserved_names import BASELINE

if TYPE_CHECKING:
    from higgsjet.fits.eft.constraints import MassHistograms

PT_AXIS = hist.axis.Variable([450, 500, 550, 600, 675, 750, 850, 1000, 1200, 1500], name="pt", label="Jet pT [GeV]")


@dataclass(frozen=True)
class CouplingScanSettings:
    eft: EftSettings
    fit: FitSettings
    luminosity: float


def _compute_bin_factors(
    pt_bin: tuple[float, float], pass_column: DerivedColumn | None, rows: EventTable
) -> np.ndarray:
    """Return `pass_column`, or 1 without one, for the rows in `pt_bin`, and 0 for the rest."""
    low, high = pt_bin
    return (rows["pt"] >= low) * (rows["pt"] < high) * (pass_column(rows) if pass_column else 1.0)


def _compute_spectrum_column(c_g_values: Sequence[float], name: str, rows: EventTable) -> np.ndarray:
    return compute_spectrum_weights(np.array([rows[weight] for weight in WEIGHT_BRANCHES]), c_g_values)[name]


class CouplingScan(FitMethod[CouplingScanSettings]):
    @staticmethod
    def resolve_settings(config: Config) -> CouplingScanSettings | None:
        if not (config.eft and config.has_fit):
            return None
        return CouplingScanSettings(config.eft, config.fit, config.total_luminosity)

    @property
    def taggers(self) -> list[str]:
        return [BASELINE, *self.events.taggers[:1]]

    @property
    def spectrum_names(self) -> list[str]:
        return list(compute_spectrum_weights(np.zeros((len(WEIGHT_BRANCHES), 0)), self.settings.eft.spectrum_c_g))

    def define_histograms(self, requests: HistogramRequests) -> None:
        """Request the mass in each pT bin after the best cut for that bin, and the signal's pT spectra."""
        from higgsjet.fits.eft.constraints import list_pt_bins

        for tagger in self.taggers:
            for pt_bin in list_pt_bins(self.settings.eft):
                self._define_mass_histograms(requests, tagger, pt_bin)
        eft_samples = self.events.selection.eft_samples
        for name in self.spectrum_names:
            for sample in eft_samples:
                requests.add_column(
                    sample, name, partial(_compute_spectrum_column, self.settings.eft.spectrum_c_g, name)
                )
            requests.add_histogram(name, [PT_AXIS], eft_samples, generator=name)

    def _define_mass_histograms(self, requests: HistogramRequests, tagger: str, pt_bin: tuple[float, float]) -> None:
        selection = self.events.selection
        factor = f"{tagger} {pt_bin}"
        cuts = None
        if tagger != BASELINE:
            pt = self.events.candidates["pt"]
            in_bin = (pt >= pt_bin[0]) & (pt < pt_bin[1])
            cuts = self.events.get_held_out_events(tagger).choose_cuts(self.settings.fit, in_bin)
        for sample in selection.simulated_samples:
            pass_column = self.events.build_pass_column(tagger, cuts, sample) if cuts else None
            requests.add_column(sample, factor, partial(_compute_bin_factors, pt_bin, pass_column))
        axes = build_mass_histogram(np.zeros(0), np.zeros(0), self.settings.fit).axes
        for weight in WEIGHT_BRANCHES:
            samples = selection.simulated_samples if weight == WEIGHT_BRANCHES[0] else selection.eft_samples
            requests.add_histogram(f"{factor} {weight}", axes, samples, factor=factor, generator=weight)

    def _sum_mass_histograms(self, histograms: SampleHistograms, factor: str) -> "MassHistograms":
        from higgsjet.fits.eft.constraints import MassHistograms

        selection = self.events.selection
        signal = {
            term: histograms.sum_samples(f"{factor} {weight}", selection.eft_samples)
            for term, weight in zip(TERMS, WEIGHT_BRANCHES, strict=True)
        }
        other_samples = [name for name in selection.simulated_samples if name not in selection.eft_samples]
        backgrounds = {
            process: histograms.sum_samples(f"{factor} {WEIGHT_BRANCHES[0]}", samples)
            for process, samples in selection.group_by_process(other_samples).items()
        }
        return MassHistograms(signal, backgrounds)

    def run_fit(self, histograms: SampleHistograms) -> FitOutput:
        from higgsjet.fits.eft.constraints import get_pt_binnings, list_pt_bins, scan_couplings

        eft = self.settings.eft
        masses = {
            tagger: {
                pt_bin: self._sum_mass_histograms(histograms, f"{tagger} {pt_bin}") for pt_bin in list_pt_bins(eft)
            }
            for tagger in self.taggers
        }
        pending_scans = scan_couplings(masses, eft, self.settings.luminosity, self.settings.fit.min_effective_events)
        scan_count = len(masses) * len(get_pt_binnings(eft)) * len(eft.projections)
        with show_progress("scan couplings", scan_count) as progress_bar:
            scans = list(progress_bar.track(pending_scans, lambda _: 1))
        templates = {
            f"{sample}/pt_{name}": histograms.sum_samples(name, [sample])
            for sample in self.events.selection.eft_samples
            for name in self.spectrum_names
        }
        templates |= {scan.constraint.name: scan.histogram for scan in scans}
        return FitOutput(
            {"eft": {"constraints": [scan.constraint for scan in scans]}},
            workspaces={scan.constraint.name: scan.workspace for scan in scans},
            templates={"couplings": templates},
        )
