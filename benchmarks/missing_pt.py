"""Compare the missing pT's resolution model with higgsjet's Delphes card at its default pileup.

python benchmarks/missing_pt.py DIRECTORY_OF_PROGRAMS

It prints a table in Markdown, from ggh-bb at three jet thresholds.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import awkward as ak
import numpy as np

from higgsjet.analysis.jets.clustering import JetSettings
from higgsjet.analysis.selections.double_b import DoubleBPreselection
from higgsjet.pipeline.tasks.detector import simulate_detector
from higgsjet.simulation.delphes import write_pileup
from higgsjet.simulation.generator import GeneratorConfig, generate_batch
from higgsjet.simulation.nanoaod import add_nanoaod_collections
from higgsjet.simulation.settings import Detector, SimulationSettings
from higgsjet.simulation.writer import write_events

EVENT_COUNTS = {250: 200, 450: 400, 1000: 200}
"""The number of events for each jet threshold in GeV."""
SEED = 8  # the model's terms were fitted to the events of seed 7


def get_met_vector(events):
    """Return the missing pT as px + i py."""
    return ak.to_numpy(events.MET_pt) * np.exp(1j * ak.to_numpy(events.MET_phi))


def measure_resolutions(min_pt, event_count, detector, pileup_path):
    """Return the model's and the card's resolution in GeV, each along and across the hardest jet.

    A resolution is the 68.3% quantile of the absolute difference from the exact missing pT.
    """
    preselection = DoubleBPreselection(jets=JetSettings(min_pt=min_pt))
    generator_config = GeneratorConfig("ggh-bb", SEED, SimulationSettings(vertices=True), preselection)
    batch = generate_batch(generator_config, 0, event_count)
    events_path = pileup_path.with_name(f"events-{min_pt}.root")
    write_events(events_path, [batch])
    exact_events = add_nanoaod_collections(batch.events, smear_met=False)
    jet_phi = ak.to_numpy(ak.fill_none(ak.firsts(exact_events.FatJet.phi), 0))
    resolutions = []
    for events in (
        add_nanoaod_collections(batch.events),
        simulate_detector(str(events_path), 0, event_count, detector, pileup_path),
    ):
        error = (get_met_vector(events) - get_met_vector(exact_events)) * np.exp(-1j * jet_phi)
        resolutions.append(np.quantile(np.abs([error.real, error.imag]), 0.683, axis=1))
    return resolutions


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("programs")
    detector = Detector(programs=parser.parse_args().programs, pileup_events=1000)
    print("| Jet threshold | Events | Along the jet: model | Card | Across it: model | Card |\n" + "|---" * 6 + "|")
    with TemporaryDirectory() as directory:
        pileup_path = Path(directory, "pileup")
        write_pileup(pileup_path, detector, 13000, 1)
        for min_pt, event_count in EVENT_COUNTS.items():
            resolutions = np.transpose(measure_resolutions(min_pt, event_count, detector, pileup_path))
            cells = [f"{min_pt} GeV", str(event_count), *(f"{width:.0f} GeV" for width in resolutions.ravel())]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
