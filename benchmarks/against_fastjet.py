"""Compare `higgsjet jets` and `higgsjet.substructure` with FastJet in C++, in results and in CPU seconds.

python benchmarks/against_fastjet.py PREFIX jets FILE... [--min-pt GEV] [--pileup MEAN --events N] [--repeats N]
python benchmarks/against_fastjet.py PREFIX observables FILE... [--events N]

PREFIX is a conda environment with fastjet-cxx-devel and fastjet-contrib-devel. g++ compiles the programs in fjcontrib/.
"""

import argparse
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import agreement
import awkward as ak
import numpy as np
import stock
import uproot
from measuring import measure_cpu_seconds
from pileup_events import write_pileup_events

from higgsjet import pipeline, substructure
from higgsjet.analysis.jets.clustering import cluster_anti_kt
from higgsjet.processors.layouts.base import KINEMATIC_FIELDS

SOURCE_DIRECTORY = Path(__file__).parent / "fjcontrib"
RADIUS = 0.8
JET_COLUMNS = ("pt", "eta", "phi", "mass", "n_constituents", "msd", "n2", "tau1", "tau2", "beta3")
LUND_COLUMNS = ("lund_delta", "lund_kt", "lund_z")
OBSERVABLES = "msd zg rg n2 c2 d2 tau1 tau2 tau3 tau4 tau21 tau32 beta3 color_ring".split()  # noqa: SIM905
TREE_FIELDS = ("depth", "delta", "kt", "z", "mass", "psi")
OBSERVABLE_OPTIONS = (
    {"z_cut": 0.1, "beta": 0, "angular_exponent": 1},
    {"z_cut": 0.2, "beta": 1, "angular_exponent": 2},
)


class FastJetProgram:
    """A compiled program of `SOURCE_DIRECTORY`, whose files are in `directory`."""

    def __init__(self, name, prefix, directory):
        self.executable = directory / name
        self.input_path = directory / "particles.bin"
        self.table_paths = [directory / "jets.bin", directory / "splittings.bin"]
        options = ["-O3", "-march=native", "-fopenmp-simd", "-std=c++17", f"-I{prefix}/include", f"-L{prefix}/lib"]
        libraries = [f"-Wl,-rpath,{prefix}/lib", "-lfastjetcontribfragile", "-lfastjettools", "-lfastjet"]
        source_path = SOURCE_DIRECTORY / f"{name}.cpp"
        subprocess.run(["g++", *options, source_path, "-o", self.executable, *libraries], check=True)

    def write_input(self, particles):
        """Write lists of particles with the `KINEMATIC_FIELDS`, in the format of particle_files.h."""
        counts = np.asarray(ak.num(particles), np.int32)
        rows = np.column_stack([np.asarray(ak.flatten(particles[name]), np.float32) for name in KINEMATIC_FIELDS])
        np.insert(rows.ravel().view(np.int32), rows.shape[1] * (counts.cumsum() - counts), counts).tofile(
            self.input_path
        )

    def process_input(self, *arguments):
        subprocess.run([self.executable, self.input_path, *self.table_paths, *map(str, arguments)], check=True)

    def read_tables(self, *column_lists):
        """Return the table of jets and that of splittings, as dictionaries with the keys `column_lists`."""
        return [
            dict(zip(names, np.fromfile(path).reshape(-1, len(names)).T.copy(), strict=True))
            for path, names in zip(self.table_paths, column_lists, strict=True)
        ]


def read_particles(paths):
    """Return the particles of all events, with the `KINEMATIC_FIELDS` as the files store them."""
    arrays = uproot.concatenate(dict.fromkeys(paths, "Events"), [f"PFCands_{name}" for name in KINEMATIC_FIELDS])
    return ak.zip({name: arrays[f"PFCands_{name}"] for name in KINEMATIC_FIELDS})


def format_speedup(baseline_seconds, seconds):
    """Return the mean of `seconds`, and the mean speed-up over the repeats with its standard error."""
    ratios = np.divide(baseline_seconds, seconds)
    error = f" ± {ratios.std(ddof=1) / np.sqrt(len(ratios)):.2f}" if len(ratios) > 1 else ""
    return f"{np.mean(seconds):.3g} (**{ratios.mean():.2f}{error}×**)"


def compare_jets(args, directory):
    """Print a row with the times of the tuned program, the API and the command, after comparing every jet."""
    paths = args.files
    if args.pileup:
        paths = [write_pileup_events(paths[0], directory / "pileup.root", args.pileup, args.events, args.seed)]
    program = FastJetProgram("tuned_jets", args.prefix, directory)
    particles = read_particles(paths)
    program.write_input(particles)
    output_path = directory / "jets.parquet"
    call_api = partial(pipeline.jets, out=output_path, min_pt=args.min_pt, workers=1)
    call_api([agreement.write_particles(directory / "warm-up.root", particles[:20])])
    command_line = [sys.executable, "-m", "higgsjet", "jets", *paths, "--out", output_path]
    command_line += ["--min-pt", str(args.min_pt), "--workers", "1"]
    measurements = (
        partial(program.process_input, RADIUS, args.min_pt),
        partial(call_api, paths),
        partial(subprocess.run, command_line, check=True, capture_output=True),
    )
    # The three alternate, so that a change in the machine's load affects all of them.
    seconds = np.array([[measure_cpu_seconds(function) for function in measurements] for _ in range(args.repeats)]).T
    jets, splittings = program.read_tables((*JET_COLUMNS, "splitting_count"), LUND_COLUMNS)
    splitting_counts = jets.pop("splitting_count").astype(int)
    expected = ak.Array(jets | {name: ak.unflatten(values, splitting_counts) for name, values in splittings.items()})
    agreement.check_agreement(ak.from_parquet(output_path), expected, args.min_pt)
    cells = [len(particles), f"{ak.mean(ak.num(particles)):.0f}", f"{seconds[0].mean():.3g}"]
    cells += [format_speedup(seconds[0], row) for row in seconds[1:]]
    print(f"| {' | '.join(map(str, cells))} |")


def _sort_splittings(fields, jet_indices):
    order = np.lexsort((fields["kt"], fields["depth"], jet_indices))
    table = {f"tree {name}": fields[name][order] for name in TREE_FIELDS if name != "psi"}
    return table | {"tree psi": fields["psi"][order] + 2 * np.pi}  # the offset makes its difference absolute


def compare_observables(args, directory):
    """Print each observable's largest difference from contrib's, and the times, for each of `OBSERVABLE_OPTIONS`."""
    events = ak.concatenate([stock.read_particles(path)[: args.events] for path in args.files])
    vectors = ak.flatten(cluster_anti_kt(events, RADIUS, args.min_pt).constituents)
    jets = ak.zip({name: ak.values_astype(getattr(vectors, name), np.float32) for name in KINEMATIC_FIELDS})
    program = FastJetProgram("contrib_observables", args.prefix, directory)
    program.write_input(jets)

    def call_library(constituents, options):
        results["observables"] = substructure.compute_observables(constituents, OBSERVABLES, **options)
        results["tree"] = substructure.compute_lund_tree(constituents)

    results = {}
    for options in OBSERVABLE_OPTIONS:
        call_library(jets[:20], options)
        seconds = measure_cpu_seconds(partial(call_library, jets, options))
        baseline_seconds = measure_cpu_seconds(partial(program.process_input, RADIUS, *options.values()))
        observables, splittings = program.read_tables(OBSERVABLES, ("jet_index", *TREE_FIELDS))
        tree = {name: np.asarray(ak.flatten(results["tree"][name])) for name in TREE_FIELDS}
        jet_indices = np.repeat(np.arange(len(jets)), ak.num(results["tree"]))
        differences = stock.compute_max_differences(results["observables"], ak.Array(observables))
        differences |= stock.compute_max_differences(
            ak.Array(_sort_splittings(tree, jet_indices)),
            ak.Array(_sort_splittings(splittings, splittings["jet_index"])),
        )
        print(f"{options}: {len(jets)} jets, contrib {baseline_seconds:.3g} s, higgsjet {seconds:.3g} s")
        print(", ".join(f"{name} {difference:.0e}" for name, difference in differences.items()))
        if not max(differences.values()) < agreement.MAX_RELATIVE_DIFFERENCE:
            raise SystemExit(f"an observable differs from contrib's by more than {agreement.MAX_RELATIVE_DIFFERENCE}")


def main():
    comparisons = {"jets": compare_jets, "observables": compare_observables}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prefix", type=lambda text: Path(text).resolve())
    parser.add_argument("comparison", choices=comparisons)
    parser.add_argument("files", nargs="+", help="files with PFCands and no PUPPI weights, as `simulate` writes")
    parser.add_argument("--min-pt", type=float, default=200.0)
    parser.add_argument("--pileup", type=float, default=0, help="the mean number of collisions to add to an event")
    parser.add_argument("--events", type=int, default=500, help="how many to take for `observables` or for --pileup")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    with TemporaryDirectory() as directory:
        comparisons[args.comparison](args, Path(directory))


if __name__ == "__main__":
    main()
