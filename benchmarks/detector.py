"""Measure the jet response of the built-in Delphes card, and the fraction of QCD that the generator filter loses.

python benchmarks/detector.py PROGRAMS_DIRECTORY [--events 1500] [--pileup 0 50]

It prints a table in Markdown, from ggh-bb. The jets opposite the Higgs boson represent those of QCD.
"""

import argparse
import resource
from pathlib import Path
from tempfile import TemporaryDirectory

import awkward as ak
import numpy as np

from higgsjet.analysis.events import WEAK_B_HADRONS, has_pdg_id
from higgsjet.pipeline.tasks.detector import simulate_detector
from higgsjet.simulation.delphes import write_pileup
from higgsjet.simulation.generator import GeneratorConfig, generate_batch
from higgsjet.simulation.nanoaod import add_nanoaod_collections, compute_delta_r
from higgsjet.simulation.settings import Detector, SimulationSettings
from higgsjet.simulation.writer import write_events

SEED = 2029
MIN_JET_PT_GEV = 380
MAX_JET_ETA = 2.4
MAX_MATCH_DELTA_R = 0.3
JET_RADIUS = 0.8
MIN_HIGGS_JET_MASS_GEV = 100
SPECTRUM_POWER = 6
"""The number of QCD jets above a pT falls as about this power of it."""
TABLE_HEADER = ("Pileup", "pT", "Spread", "m_SD", "Spread", "Two tags: Higgs", "No B hadron", "Lost", "Time")


def find_neighbours(jets, objects, max_delta_r):
    """Return, for each jet, the list of its event's `objects` that lie within `max_delta_r`."""
    jet, neighbour = ak.unzip(ak.cartesian([jets, objects], nested=True))
    return neighbour[compute_delta_r(jet, neighbour) < max_delta_r]


def match_jets(true_events, reconstructed_events):
    """Return flat arrays of the hard, central particle-level jets, their reconstructed jets and B-hadron counts."""
    true_jets = true_events.FatJet
    true_jets = true_jets[(true_jets.pt > MIN_JET_PT_GEV) & (abs(true_jets.eta) < MAX_JET_ETA)]
    matched_jets = ak.firsts(find_neighbours(true_jets, reconstructed_events.FatJet, MAX_MATCH_DELTA_R), axis=2)
    b_hadrons = true_events.GenPart[has_pdg_id(true_events.GenPart, WEAK_B_HADRONS)]
    b_hadron_counts = ak.num(find_neighbours(true_jets, b_hadrons, JET_RADIUS), axis=2)
    is_matched = ~ak.is_none(matched_jets, axis=1)
    return [ak.drop_none(ak.flatten(array[is_matched])) for array in (true_jets, matched_jets, b_hadron_counts)]


def estimate_lost_fraction(response, min_pt_fraction):
    """Return the fraction of the jets measured above a threshold whose true pT is below `min_pt_fraction` times it.

    The second value is its uncertainty. `response` has each jet's measured pT divided by its true pT.
    """
    rate_factors = response**SPECTRUM_POWER
    lost_fractions = np.maximum(rate_factors - min_pt_fraction**-SPECTRUM_POWER, 0) / np.mean(rate_factors)
    return lost_fractions.mean(), lost_fractions.std() / np.sqrt(len(lost_fractions))


def format_row(true_events, reconstructed_events, detector, cpu_seconds):
    """Return the table's row for one detector."""
    true_jets, jets, b_hadron_counts = match_jets(true_events, reconstructed_events)
    is_higgs = np.asarray((b_hadron_counts == 2) & (true_jets.msoftdrop > MIN_HIGGS_JET_MASS_GEV))
    pt_response = np.asarray(jets.pt / true_jets.pt)
    mass_response = np.asarray(jets.msoftdrop[is_higgs] / true_jets.msoftdrop[is_higgs])
    cells = [f"{detector.pileup:g}"]
    for response in (pt_response, mass_response):
        low, median, high = np.quantile(response, (0.16, 0.5, 0.84))
        cells += [f"{median:.3f}", f"{(high - low) / 2 / median:.1%}"]
    for jet_mask in (is_higgs, b_hadron_counts == 0):
        is_tagged = np.asarray(jets.bTags[jet_mask] >= 2)
        cells.append(f"{100 * is_tagged.mean():.1f} ± {100 * is_tagged.std() / np.sqrt(len(is_tagged)):.1f}%")
    lost_fraction, uncertainty = estimate_lost_fraction(pt_response, detector.reach)
    cells.append(f"{100 * lost_fraction:.2f} ± {100 * uncertainty:.2f}%")
    cells.append(f"{1000 * cpu_seconds / len(true_events):.0f} ms")
    return f"| {' | '.join(cells)} |"


def get_subprocess_cpu_seconds():
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("programs", help="the directory of Delphes's programs")
    parser.add_argument("--events", type=int, default=1500)
    parser.add_argument("--pileup", type=float, nargs="+", default=[0, 50])
    args = parser.parse_args()
    batch = generate_batch(GeneratorConfig("ggh-bb", SEED, SimulationSettings(vertices=True)), 0, args.events)
    true_events = add_nanoaod_collections(batch.events)
    print(f"| {' | '.join(TABLE_HEADER)} |")
    print("|---" * len(TABLE_HEADER) + "|")
    with TemporaryDirectory() as directory:
        events_path = Path(directory, "events.root")
        pileup_path = Path(directory, "pileup")
        write_events(events_path, [batch])
        write_pileup(pileup_path, Detector(programs=args.programs), energy=13000, seed=1)
        for pileup in args.pileup:
            detector = Detector(programs=args.programs, pileup=pileup)
            start_seconds = get_subprocess_cpu_seconds()
            reconstructed_events = simulate_detector(str(events_path), 0, args.events, detector, pileup_path)
            cpu_seconds = get_subprocess_cpu_seconds() - start_seconds
            print(format_row(true_events, reconstructed_events, detector, cpu_seconds), flush=True)


if __name__ == "__main__":
    main()
