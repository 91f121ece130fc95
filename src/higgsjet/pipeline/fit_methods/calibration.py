"""The calibration of a tagger's working point and of the jet mass, by tag and probe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import hist
import numpy as np

from higgsjet.config import Config
from higgsjet.config.fit_queries import expand_processes, get_blinded_windows, list_data_eras
from higgsjet.errors import UserError
from higgsjet.fits.calibration.settings import CalibrationSettings
from higgsjet.models.cross_validation import TaggerScore
from higgsjet.models.taggers import Observable
from higgsjet.pipeline.fit_methods.base import FitMethod, FitOutput, HistogramRequests
from higgsjet.pipeline.fit_methods.template_fit import collect_templates, find_blinded_bins, log_notes
from higgsjet.pipeline.histogramming import SampleHistograms
from higgsjet.pipeline.resolve.systematics import resolve_groups
from higgsjet.processors.corrections.settings import JMR, JMS, JetCorrections
from higgsjet.processors.event_table import Columns
from higgsjet.settings import Range

if TYPE_CHECKING:
    from higgsjet.fits.calibration.model import CalibrationInputs
    from higgsjet.fits.template_fit.templates import ProcessTemplate

NAME = "calibration"
CORRECTION_FILE = "calibration/scale_factors.json"
PASS_COLUMN = "passes the calibrated working point"


@dataclass(frozen=True)
class CalibrationTaskSettings:
    calibration: CalibrationSettings
    score: TaggerScore
    probes: Sequence[str]
    """The probe processes, with their subprocesses."""
    blinded_windows: Mapping[str, Range]
    """By column."""
    corrects_mass: bool
    """Whether the nominal simulation already has a mass scale or resolution factor."""
    groups: Mapping[str, str]
    luminosities: dict[str, float]
    """By summed era, in fb⁻¹."""


def _assign_categories(score: TaggerScore, working_point: float, rows: Columns) -> np.ndarray:
    """Return 1 for the rows that pass, and 0 for the others, which include those without a score."""
    return (score(rows) > working_point).astype(int)


def _corrects_nominal_mass(jets: JetCorrections | None) -> bool:
    factors = (jets.mass_scale, jets.mass_resolution_factor) if jets else ()
    return any(not isinstance(factor, tuple) or factor[0] != 1 for factor in factors)


class Calibration(FitMethod[CalibrationTaskSettings]):
    @staticmethod
    def resolve_settings(config: Config) -> CalibrationTaskSettings | None:
        calibration = config.calibration
        if not calibration:
            return None
        tagger = config.get_tagger(calibration.tagger)
        eras = {
            era: config.get_era_conditions(era)
            for era in calibration.eras or list_data_eras(config, calibration.region)
        }
        return CalibrationTaskSettings(
            calibration=calibration,
            score=TaggerScore(calibration.tagger, tagger if isinstance(tagger, Observable) else None),
            probes=[process for name in calibration.probe for process in expand_processes(config, name)],
            blinded_windows=get_blinded_windows(config, calibration.region),
            corrects_mass=any(_corrects_nominal_mass(conditions.corrections.jets) for conditions in eras.values()),
            groups=resolve_groups(config),
            luminosities={era: conditions.luminosity for era, conditions in eras.items()},
        )

    @staticmethod
    def list_expected_outputs(config: Config) -> list[str]:
        return [CORRECTION_FILE, f"workspaces/{NAME}.json", f"combine/{NAME}.txt"]

    def define_histograms(self, requests: HistogramRequests) -> None:
        """Request a histogram in category, pT and mass for each sample of the summed eras."""
        settings = self.settings
        calibration = settings.calibration
        samples = [
            name for name, sample in self.events.selection.samples.items() if sample.era in settings.luminosities
        ]
        for sample in samples:
            requests.add_column(
                sample, PASS_COLUMN, partial(_assign_categories, settings.score, calibration.working_point)
            )
        axes = (
            hist.axis.Integer(0, 2, name=PASS_COLUMN, flow=False),
            hist.axis.Variable(calibration.pt_edges, name="pt", flow=False),
            hist.axis.Variable(calibration.fine_mass_edges, name=calibration.mass, flow=False),
        )
        requests.add_histogram(NAME, axes, samples, regions=(calibration.region,), exclusive_regions=(), varied=True)

    def collect_inputs(self, histograms: SampleHistograms) -> "CalibrationInputs":
        """Return the filled `histograms` summed over the eras, without the signals that are not probes."""
        from higgsjet.fits.calibration.model import CalibrationInputs

        settings = self.settings
        calibration = settings.calibration
        roles = histograms.systematics.roles
        sums: dict[str, ProcessTemplate] = {}
        for (_, process), template in collect_templates(histograms, NAME).items():
            sums[process] = sums[process] + template if process in sums else template
        # The variations of the mass scale and resolution, which may be split by era, are what the fit measures.
        measured = {name for template in sums.values() for name in template.variations if name.startswith((JMS, JMR))}
        probes = {name: sums.pop(name).remove_variations(measured) for name in settings.probes if name in sums}
        if not probes:
            raise UserError(f"calibration.probe: no sample of {calibration.probe[0]} is in an era with data")
        mass_axis = hist.axis.Variable(calibration.mass_edges, name=calibration.mass)
        return CalibrationInputs(
            settings=calibration,
            probes=probes,
            backgrounds={name: total for name, total in sums.items() if roles[name] in ("background", "minor")},
            observed=np.sum([total.yields for name, total in sums.items() if roles[name] == "data"], axis=0),
            unblinded_bins=~find_blinded_bins([mass_axis], settings.blinded_windows),
            groups=settings.groups,
        )

    def _list_notes(self, p_value: float) -> list[str]:
        from higgsjet.fits.template_fit.fitted_model import MIN_P_VALUE

        notes = []
        if p_value < MIN_P_VALUE:
            notes.append(
                f"the calibration doesn't describe the data (p = {p_value:.1g}), so its uncertainties are too small: "
                "a process or a systematic may be missing"
            )
        if self.settings.corrects_mass:
            notes.append("the calibration's mass factors multiply those that corrections.jets already applies")
        return notes

    def run_fit(self, histograms: SampleHistograms) -> FitOutput:
        from higgsjet.fits.calibration.correction_file import format_correction_file
        from higgsjet.fits.calibration.measurement import build_calibration_result, fit_calibration
        from higgsjet.fits.likelihood import FitError

        try:
            fit = fit_calibration(self.collect_inputs(histograms))
            result = build_calibration_result(fit, self.settings.luminosities, self.runner)
        except FitError as error:
            raise UserError(f"calibration: {error}") from None
        workspace, datacard = fit.export(NAME)
        return FitOutput(
            {"fits": {NAME: result}, "notes": log_notes(self._list_notes(result.p_value))},
            workspaces={NAME: workspace},
            datacards={NAME: datacard},
            text_files={CORRECTION_FILE: format_correction_file(result)},
        )
