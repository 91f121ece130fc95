"""Run the search with a trained `mass-blind` network, on Pythia's QCD jets as the data. They hold no signal.

python benchmarks/real_qcd.py DIRECTORY [--jets 300000] [--events 15000] [--only-collisions]

The data have no b-tag and no weights, so their counts fluctuate as real ones do. They are generated with other settings
than the run's own simulation. The script creates whatever is missing in DIRECTORY, and prints the strength
that is fitted at each mass.
"""

import argparse
from itertools import count
from pathlib import Path

import awkward as ak
import numpy as np
import uproot

from higgsjet import pipeline
from higgsjet.analysis.events import build_four_vectors
from higgsjet.analysis.jets.clustering import cluster_anti_kt
from higgsjet.analysis.kinematics import get_parent_indices
from higgsjet.analysis.selections.double_b import DoubleBSelection
from higgsjet.analysis.substructure.measure import compute_substructure
from higgsjet.config import load_config
from higgsjet.files import create_root_file
from higgsjet.processors.layouts.base import KINEMATIC_FIELDS
from higgsjet.simulation.generator import Generator, GeneratorConfig
from higgsjet.simulation.settings import NO_SHORTCUTS, SimulationSettings

SELECTION = DoubleBSelection(b_tag=None)
DATA_SIMULATION = SimulationSettings(min_pt_hat_fraction=1.15, shortcuts=NO_SHORTCUTS)
"""Unweighted generation, in which most events have two jets above the selection's pT."""
SEED = 2028
EVENTS_PER_FILE = 5000
EVENTS_PER_BATCH = 250
MAX_ABS_ETA = 2.5
LUMINOSITY_PER_JET = 2e-6
"""The approximate luminosity, in fb⁻¹, that one selected jet corresponds to."""
SIGNAL_K_FACTOR = 10
"""Without this factor, so small a luminosity would have only a few Higgs bosons."""
TAGGER = "mass-blind"


def select_jets(events):
    """Return a row for each jet that passes the selection, with all of its event's particles.

    It is the row's only stored jet, which makes it the candidate.
    """
    jets = cluster_anti_kt(build_four_vectors(events.PFCands), SELECTION.jets.radius, SELECTION.jets.min_pt)
    observables = compute_substructure(ak.flatten(jets.constituents), SELECTION.jets.radius, SELECTION.soft_drop)
    min_rho, max_rho = SELECTION.rho
    is_selected = (
        (observables.rho > min_rho)
        & (observables.rho < max_rho)
        & (observables.n2 <= SELECTION.max_n2)
        & (abs(observables.eta) < MAX_ABS_ETA)
    )
    fat_jets = {name: observables[name] for name in KINEMATIC_FIELDS} | {"msoftdrop": observables.msd, "rawFactor": 0.0}
    collections = {
        "PFCands": events.PFCands[get_parent_indices(jets)[is_selected]],
        "FatJet": ak.singletons(ak.zip(fat_jets)[is_selected]),
    }
    return ak.to_packed(ak.zip(collections, depth_limit=1))


def write_data_file(path, file_index, seed, event_count):
    generator = Generator(GeneratorConfig("qcd", seed, DATA_SIMULATION, SELECTION.preselection), file_index)
    batch_count = event_count // EVENTS_PER_BATCH
    events = ak.concatenate([select_jets(generator.generate_events(EVENTS_PER_BATCH)) for _ in range(batch_count)])
    branches = {
        "run": np.ones(len(events), np.uint32),
        "luminosityBlock": np.full(len(events), file_index + 1, np.uint32),
        "event": np.arange(1, len(events) + 1, dtype=np.uint64),
        **{name: ak.to_packed(events[name]) for name in events.fields},
    }
    branch_types = {name: ak.Array(branch).type.content for name, branch in branches.items()}
    with create_root_file(path, compression=uproot.ZSTD(1)) as file:
        file.mktree("Events", branch_types).extend(branches)


def ensure_data_files(directory, min_jet_count, seed=SEED, events_per_file=EVENTS_PER_FILE):
    """Return the paths of data files with at least `min_jet_count` jets in all, and write those that are missing."""
    paths = []
    jet_count = 0
    for file_index in count():
        path = directory / f"{file_index:05}.root"
        if not path.exists():
            write_data_file(path, file_index, seed, events_per_file)
        paths.append(str(path.resolve()))
        with uproot.open(path) as file:
            jet_count += file["Events"].num_entries
        if jet_count >= min_jet_count:
            return paths


def print_scan(measurement):
    if measurement.withheld:
        print(f"  withheld: {measurement.withheld}")
        return
    for point in measurement.scan:
        print(f"  {point.mass:g} GeV: μ = {point.mu.value:+.2f} ± {point.mu.error:.2f}, Z = {point.z:+.2f}")
    z_values = np.array([point.z for point in measurement.scan])
    z_rms = np.sqrt(np.mean(z_values**2))
    print(f"  Z has a mean of {z_values.mean():+.2f} and a root mean square of {z_rms:.2f}", flush=True)


def print_results(mass_column, results):
    measurement = results.search.measurement
    ranking = results.search.ranking[TAGGER]
    jet_count = results.cutflow["collisions"][-1].events
    shifts = np.array(measurement.ridge.shift, float)
    shift_errors = np.array(measurement.ridge.error, float)
    print(f"{mass_column}: {jet_count} jets, {len(ranking.bands)} bands, goodness of fit {measurement.p_value:.2f}")
    print(f"  AUC {results.taggers[TAGGER].auc:.4f}, expected Z {ranking.z}")
    print(f"  tallest ridge {np.nanmax(abs(shifts)):.3f}, χ² {np.nansum((shifts / shift_errors) ** 2):.0f}")
    print_scan(measurement)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", metavar="DIRECTORY", type=Path)
    parser.add_argument("--jets", type=int, default=300_000, help="the number of selected jets in the data")
    parser.add_argument("--events", type=int, default=15_000, help="the selected events of each simulated class")
    parser.add_argument("--only-collisions", action="store_true", help="stop after writing the data files")
    args = parser.parse_args()
    data_paths = ensure_data_files(args.directory / "collisions", args.jets)
    if args.only_collisions:
        return
    samples = {
        "ggh-bb": {"role": "signal", "k_factor": SIGNAL_K_FACTOR, "share": 0.5},
        "qcd": {"role": "background"},
        "singlet-bb": {"role": "training"},
        "collisions": {"role": "data", "files": data_paths},
    }
    for mass_column in "msd", "regressed_mass":
        config = load_config(
            "two-stream",
            events=args.events,
            luminosity=LUMINOSITY_PER_JET * args.jets,
            samples=samples,
            selection=SELECTION,
            taggers=[TAGGER],
            collisions={"unblind": True},
            fit={"mass": "regressed_mass"},  # so that both searches have the same networks
            search={"mass": mass_column},
            eft=None,
            figures=["ranking", "post-fit", "sculpting"],
        )
        print_results(mass_column, pipeline.run(config, args.directory / "run"))


if __name__ == "__main__":
    main()
