"""The description of the search's histograms that all taggers share."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from higgsjet.fits.search.calibration_settings import Calibration
from higgsjet.settings import Range

Role = Literal["signal", "background", "minor", "data"]


@dataclass(frozen=True)
class TemplateMetadata:
    """The processes, regions and declared systematics to which every tagger's histograms refer."""

    roles: Mapping[str, str]
    """The role of each process. One μ scales all signals, and the `background` processes together are QCD."""
    rho: Range | None = None
    """The selection's window in ρ. A bin of m_SD is left out if its centre is outside the window, and a bin of the
    regressed mass also if it reaches above the window."""
    rates: Mapping[str, Mapping[tuple[str, str], tuple[float, float]]] = field(default_factory=dict)
    """The declared rate systematics: name → (era, process) → the factors (up, down), such as (1.02, 0.98). One with
    the name of a variation is the same nuisance parameter. They replace the built-in ones: see `systematics`."""
    blinded: Range | None = None
    """The blinded window. Bins of the fitted mass that overlap it are left out of the fit to data."""
    control: Collection[str] = ()
    """The control regions, in which every process is simulated. Their mass bins outside `blinded` are summed."""
    groups: Mapping[str, str] = field(default_factory=dict)
    """The group of each declared systematic that has one, for the breakdown of an uncertainty."""
    predicted: Mapping[str, float] = field(default_factory=dict)
    """The predicted cross-section in each bin of `TaggerTemplates.higgs_pt`, in fb."""
    rate_envelopes: Collection[tuple[str, str]] = ()
    """Each (era, process) whose cross-section uncertainty is declared as an envelope, and so is in its variations."""
    calibrations: Sequence[Calibration] = ()
    """The contents of the files of `search.scale_factors`."""

    def find_calibration(self, tagger: str, era: str, process: str) -> Calibration | None:
        """Return the first of `calibrations` that applies to `process` in `era`, or None."""
        for calibration in self.calibrations:
            if tagger == calibration.tagger and era in calibration.eras and process in calibration.processes:
                return calibration
        return None

    def list_processes(self, *roles: Role) -> list[str]:
        """Return the processes that have one of `roles`."""
        return [process for process, role in self.roles.items() if role in roles]
