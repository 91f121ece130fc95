"""The rate of hard jets in a modified sample, with its shortcuts and without those that could lose any.

Usage: python benchmarks/own_process.py [EVENTS]

Multiple interactions and hadronisation are off, for speed. The reference has no veto, and half the cut on pTHat.
"""

import sys

import awkward as ak
import numpy as np

from higgsjet.simulation.generator import Generator, GeneratorConfig
from higgsjet.simulation.generator_cut import EDGE_RATIO, find_hard_jet_events
from higgsjet.simulation.settings import SimulationSettings

PARTONS_ONLY = ("PartonLevel:MPI = off", "HadronLevel:all = off")
NARROW_WIDTH = ("25:doForceWidth = on", "25:mWidth = 0.004")
MASSES_GEV = (95, 400, 1200)
EVENTS_PER_CALL = 500
REFERENCE_SETTINGS = SimulationSettings(min_pt_hat_fraction=0.225, shortcuts={"early_vetoes": (), "bias_power": 3})


def measure_rate(config: GeneratorConfig, event_count: int) -> tuple[float, float, float]:
    """Return the cross-section with a hard jet and its error in fb, and its fraction at the cut on pTHat."""
    generator = Generator(config, 0)
    chunks = []
    for _ in range(event_count // EVENTS_PER_CALL):
        events = generator.generate_events(EVENTS_PER_CALL)
        chunks.append(events[["genWeight", "Generator_binvar"]][find_hard_jet_events(events, config.preselection.jets)])
    selected = ak.concatenate(chunks)
    weights = 1000 * ak.to_numpy(selected.genWeight).astype(float) / generator.hooks.trial_count
    is_at_edge = ak.to_numpy(selected.Generator_binvar) < EDGE_RATIO * config.min_pt_hat
    return weights.sum(), np.sqrt(weights @ weights), weights[is_at_edge].sum() / weights.sum()


def main(event_count: int) -> None:
    print("| Mass | With shortcuts | Reference | Weight at the cut |\n|---|---|---|---|")
    for mass in MASSES_GEV:
        commands = (f"25:m0 = {mass}", *NARROW_WIDTH, *PARTONS_ONLY)
        rate, error, edge_fraction = measure_rate(GeneratorConfig("ggh-bb", 1, commands=commands), event_count)
        reference_config = GeneratorConfig("ggh-bb", 2, REFERENCE_SETTINGS, commands=commands)
        reference, reference_error, _ = measure_rate(reference_config, 3 * event_count)
        cells = f"{rate:.3g} ± {error:.2g} fb | {reference:.3g} ± {reference_error:.2g} fb | {edge_fraction:.1%}"
        print(f"| {mass} GeV | {cells} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 2000)
