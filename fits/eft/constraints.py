"""Confidence regions and intervals of κt and κg, from histograms or from a likelihood."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise, product
from typing import NamedTuple

import hist
import numpy as np

from higgsjet.errors import UserError
from higgsjet.fits.core.model import Workspace
from higgsjet.fits.eft.likelihood import (
    COUPLINGS,
    STANDARD_MODEL_FACTORS,
    CouplingFit,
    CouplingLikelihood,
    build_inclusive_channel,
    build_scan_histogram,
    compute_region_areas,
)
from higgsjet.fits.eft.settings import EftSettings, LuminosityProjection
from higgsjet.fits.mass_fit.model import build_mass_channel
from higgsjet.search_results import Constraint

PtBin = tuple[float, float]


class MassHistograms(NamedTuple):
    """One-axis histograms of the fitted mass in one bin of the jet's pT, in expected events."""

    signal: Mapping[str, hist.Hist]
    """The signal's histogram for each of the `TERMS`, in that order."""
    backgrounds: Mapping[str, hist.Hist]


class ScanOutput(NamedTuple):
    """A constraint, with the workspace and the (κt, κg) histogram of −2 ln λ that it comes from."""

    constraint: Constraint
    workspace: Workspace
    histogram: hist.Hist


def get_pt_binnings(settings: EftSettings) -> dict[str, list[PtBin]]:
    """Return the pT bins of each form of the fit: `paper` and `binned`."""
    return {"paper": [(settings.boosted_pt, np.inf)], "binned": list(pairwise([*settings.pt_edges, np.inf]))}


def list_pt_bins(settings: EftSettings) -> list[PtBin]:
    """Return every pT bin that `scan_couplings` needs. They overlap."""
    return sorted({pt_bin for pt_bins in get_pt_binnings(settings).values() for pt_bin in pt_bins})


def scan_likelihood(likelihood: CouplingLikelihood, tagger: str, form: str, luminosity: float) -> ScanOutput:
    """Return the scan of the mass fit's or the search's `likelihood`. The other arguments label the constraint."""
    scan = likelihood.scan_grid()
    constraint = Constraint(
        tagger=tagger,
        form=form,
        luminosity=luminosity,
        intervals={coupling: likelihood.compute_intervals(coupling) for coupling in COUPLINGS},
        area=compute_region_areas(scan),
    )
    return ScanOutput(constraint, likelihood.workspace, build_scan_histogram(scan))


def scan_couplings(
    masses: Mapping[str, Mapping[PtBin, MassHistograms]], settings: EftSettings, luminosity: float, min_effective: float
) -> Iterator[ScanOutput]:
    """Yield the expected constraints with a known background: one for each tagger, form and projection.

    `masses` has, for each tagger, the histograms after its cut in each of the `list_pt_bins`, at `luminosity`.
    `min_effective` is the prior count of `build_mass_channel`.
    """
    for tagger, (form, pt_bins), projection in product(masses, get_pt_binnings(settings).items(), settings.projections):
        fit = _build_coupling_fit(masses[tagger], pt_bins, projection, settings, luminosity, min_effective)
        yield scan_likelihood(fit, tagger, form, projection.luminosity)


def _build_coupling_fit(
    histograms: Mapping[PtBin, MassHistograms],
    pt_bins: Sequence[PtBin],
    projection: LuminosityProjection,
    settings: EftSettings,
    luminosity: float,
    min_effective: float,
) -> CouplingFit:
    """Return the fit of the inclusive rate and of `pt_bins`, scaled from `luminosity` to that of `projection`."""
    scale = projection.luminosity / luminosity
    channels = {"inclusive": build_inclusive_channel(projection.inclusive_error)}
    relative_variances = {}
    for pt_bin in pt_bins:
        min_pt, _ = pt_bin
        name = f"pt{min_pt:g}"
        signals = {term: histogram * scale for term, histogram in histograms[pt_bin].signal.items()}
        backgrounds = {process: histogram * scale for process, histogram in histograms[pt_bin].backgrounds.items()}
        try:
            channels[name], relative_variances[name] = build_mass_channel(
                name, signals, backgrounds, STANDARD_MODEL_FACTORS, min_effective
            )
        except UserError as error:
            raise UserError(f"eft: in the pT bin from {min_pt:g} GeV, {error}") from None
    return CouplingFit(list(channels.values()), settings, relative_variances=relative_variances)
