"""Compare every jet of some files with the result of fastjet's own interface (`stock.py`).

python benchmarks/agreement.py FILE... [--min-pt GEV] [--overlay N]
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import awkward as ak
import numpy as np
import stock
import uproot

from higgsjet import pipeline

MAX_RELATIVE_DIFFERENCE = 1e-6
JET_RADIUS = 0.8


def check_agreement(actual, expected, min_pt):
    """Print the largest difference between two jet tables, and exit with an error if they disagree."""
    differences = stock.compute_max_differences(actual, expected)
    max_difference, column = max((difference, name) for name, difference in differences.items())
    threshold_count = ak.sum(expected.pt < min_pt + 1)
    print(
        f"{len(expected)} jets, {threshold_count} within 1 GeV of the threshold; "
        f"{column} differs most, by {max_difference:.0e}",
        file=sys.stderr,
    )
    if not max_difference < MAX_RELATIVE_DIFFERENCE:
        sys.exit(f"{column} differs from FastJet's by {max_difference:.0e} (limit {MAX_RELATIVE_DIFFERENCE:.0e})")


def write_particles(output_path, particles):
    """Write a file whose events have `particles` as their `PFCands`, and return its path."""
    branches = dict.fromkeys(("run", "luminosityBlock", "event"), ak.Array(np.arange(len(particles))))
    branches["genWeight"] = ak.Array(np.ones(len(particles)))  # a file without it counts as data, and is blinded
    branches["PFCands"] = particles
    with uproot.recreate(output_path, compression=uproot.ZSTD(1)) as file:
        tree = file.mktree("Events", {name: array.type.content for name, array in branches.items()})
        tree.extend(branches)
    return output_path


def write_overlaid_events(input_path, output_path, overlay_count):
    """Write a file in which each event has the particles of `overlay_count` input events, and return its path."""
    with uproot.open(input_path) as file:
        arrays = file["Events"].arrays(filter_name="PFCands_*")
    arrays = arrays[: len(arrays) // overlay_count * overlay_count]
    particles = ak.zip({name.removeprefix("PFCands_"): arrays[name] for name in arrays.fields})
    return write_particles(output_path, ak.to_packed(ak.flatten(ak.unflatten(particles, overlay_count), axis=2)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--min-pt", type=float, default=450.0)
    parser.add_argument("--overlay", type=int, default=1, help="number of events to merge into each one")
    args = parser.parse_args()
    with TemporaryDirectory() as directory:
        paths = args.files
        if args.overlay > 1:
            paths = [
                write_overlaid_events(path, Path(directory, f"{index}.root"), args.overlay)
                for index, path in enumerate(paths)
            ]
        output_path = Path(directory, "jets.parquet")
        pipeline.jets(paths, output_path, min_pt=args.min_pt, workers=1)
        expected = [stock.compute_substructure(stock.read_particles(path), JET_RADIUS, args.min_pt) for path in paths]
        check_agreement(ak.from_parquet(output_path), ak.concatenate(expected), args.min_pt)


if __name__ == "__main__":
    main()
