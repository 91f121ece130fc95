"""The factors on the energy and the mass of one collection's jets. None needs a new clustering."""

from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from higgsjet.analysis.corrections.energy import (
    compute_hybrid_smearing,
    compute_narrowing,
    compute_stochastic_smearing,
    draw_jet_noise,
)
from higgsjet.errors import UserError
from higgsjet.processors.corrections.lookups import NOMINAL, Clamp, Getter, Lookup
from higgsjet.processors.corrections.settings import (
    JMR,
    JMS,
    UNVARIED,
    EnergyCorrection,
    JetCorrections,
    JetEnergy,
    Triple,
    has_variations,
)

ENERGY_STREAM = 2**32  # beyond the random streams of the particles
MASS_STREAM = ENERGY_STREAM + 1
SIGNS = (0, 1, -1)
"""The sign of a shift, by the index of its direction: nominal, up and down."""

JetInputGetter = Callable[[np.ndarray | None, str], np.ndarray]
"""Returns an expression for every jet, given the pT to use in place of the stored one."""


class Variation(NamedTuple):
    """One direction of a systematic uncertainty. The default is the nominal analysis."""

    name: str = ""
    direction: int = NOMINAL

    def __str__(self) -> str:
        return f"{self.name}_{('', 'up', 'down')[self.direction]}" if self.name else ""

    def get_direction(self, name: str) -> int:
        """Return the direction in which it moves the source `name`."""
        return self.direction if name == self.name else NOMINAL


def evaluate_setting(
    setting: float | Triple | Lookup, get_column: Getter, direction: int = NOMINAL
) -> float | np.ndarray:
    if isinstance(setting, Lookup):
        return setting(get_column, direction, clamp=Clamp.CONSTANTS)
    return setting[direction] if isinstance(setting, tuple) else setting


class JetCalibration:
    """As in CMS, the energy is corrected first, then smeared, and then shifted by its uncertainty.

    `get_input` must also provide `identity`, and the generator-level `gen_pt`, `gen_mass` and `gen_msd`.
    """

    def __init__(self, settings: EnergyCorrection, get_input: JetInputGetter, is_data: bool) -> None:
        self.settings = settings
        self.is_data = is_data
        self._get_input = get_input
        self.get_stored: Getter = cache(partial(get_input, None))
        self.stored_pt = self.get_stored("pt")
        self.energy_correction = settings.get_energy_correction(is_data)
        self.get_smearing = cache(self._compute_smearing)

    def build_getter(self, pt: np.ndarray, rows: np.ndarray | slice = slice(None)) -> Getter:
        """Return the inputs of the jets `rows` for a lookup at `pt`."""
        return cache(lambda name: (pt if name == "pt" else self._get_input(pt, name))[rows])

    @cached_property
    def scale(self) -> np.ndarray:
        """The factor that removes the stored correction and applies the new one."""
        if not self.energy_correction:
            return np.ones(len(self.stored_pt))
        return self._evaluate_on_raw_pt(lambda lookup: lookup)

    @cached_property
    def pileup_corrected_pt(self) -> np.ndarray:
        """The raw pT after the pileup level of the new correction, or 0 if the stored correction is kept."""
        if not self.energy_correction:
            return np.zeros(len(self.stored_pt))
        return self.stored_pt * self._evaluate_on_raw_pt(Lookup.find_pileup_correction)

    def _evaluate_on_raw_pt(self, select_level: Callable[[Lookup], Lookup | None]) -> np.ndarray:
        """Return the factor on the stored pT that replaces its correction by a level of the new one, or by none."""
        raw_fraction = 1 - self.get_stored("rawFactor")

        def evaluate_lookup(lookup: Lookup, rows: np.ndarray | slice) -> np.ndarray | float:
            level = select_level(lookup)
            return (
                level(self.build_getter(raw_fraction * self.stored_pt, rows), clamp=Clamp.CONSTANTS) if level else 1.0
            )

        if isinstance(self.energy_correction, Lookup):
            return raw_fraction * evaluate_lookup(self.energy_correction, slice(None))
        factors = np.full(len(raw_fraction), np.nan)
        runs = self.get_stored("run")
        for period in self.energy_correction or ():
            rows = (runs >= period.runs[0]) & (runs <= period.runs[1])
            factors[rows] = evaluate_lookup(period, rows)
        if np.isnan(factors).any():
            raise UserError(f"run {runs[np.isnan(factors)][0]:.0f} is in none of the periods of data_energy")
        return raw_fraction * factors

    def _draw_noise(self, stream: int) -> np.ndarray:
        return draw_jet_noise(self.get_stored("identity"), self.get_stored("eta"), stream)

    def _compute_smearing(self, direction: int) -> np.ndarray | float:
        """Return the factor on the corrected pT that widens its resolution."""
        settings = self.settings
        if self.is_data or not (isinstance(settings, JetEnergy) and settings.energy_resolution):
            return 1.0
        pt = self.scale * self.stored_pt
        get_column = self.build_getter(pt)
        factor_direction = direction if has_variations(settings.energy_resolution_factor) else NOMINAL
        resolution_factor = evaluate_setting(settings.energy_resolution_factor, get_column, factor_direction)
        if direction != NOMINAL:
            resolution_factor = resolution_factor * (
                1 + SIGNS[direction] * evaluate_setting(settings.energy_resolution_error, get_column)
            )
        resolution = evaluate_setting(settings.energy_resolution, get_column)
        noise = self._draw_noise(ENERGY_STREAM)
        return compute_hybrid_smearing(pt, self.get_stored("gen_pt"), resolution, resolution_factor, noise)

    def compute_mass_terms(
        self, variation: Variation, mass: np.ndarray, kind: str
    ) -> tuple[np.ndarray | float, np.ndarray | float]:
        """Return the factor on `mass` and the offset that together apply the mass scale and resolution.

        A resolution factor above 1 smears the mass. One below 1 moves it towards the generator-level mass of `kind`,
        which is "msd" for a groomed or regressed mass and "mass" for the ungroomed one.
        """
        settings = self.settings
        if self.is_data or not isinstance(settings, JetCorrections):
            return 1.0, 0.0
        get_column = self.build_getter(self.scale * self.stored_pt)
        scale = evaluate_setting(settings.mass_scale, get_column, variation.get_direction(JMS))
        if settings.mass_resolution_factor == UNVARIED:
            return scale, 0.0
        resolution = evaluate_setting(settings.mass_resolution, get_column)
        resolution_factor = evaluate_setting(settings.mass_resolution_factor, get_column, variation.get_direction(JMR))
        factor = scale * compute_stochastic_smearing(resolution, resolution_factor, self._draw_noise(MASS_STREAM))
        if not np.any(resolution_factor < 1):
            return factor, 0.0
        generated_mass = self.get_stored(f"gen_{kind}")
        narrowing = compute_narrowing(mass, generated_mass, resolution, resolution_factor)
        return factor * narrowing, scale * (1 - narrowing) * generated_mass
