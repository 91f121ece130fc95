"""Time every stage and its baseline, on a small and a ten times larger input from a fresh seed.

python benchmarks/speed.py [ROW ...] [--events N] [--seed S]

Times are CPU seconds on one core unless a row says otherwise.
The rows of the CMS layouts need HIGGSJET_REFERENCE_DATA.
"""

import os

os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"), "1"))

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import analysis_rows
import cms_rows
import events_rows
import exchange_rows
import feature_rows
import fit_rows
import network_rows
from measuring import Inputs

ROW_MODULES = (events_rows, cms_rows, network_rows, fit_rows, feature_rows, analysis_rows, exchange_rows)
BENCHMARKS = {name: function for module in ROW_MODULES for name, function in module.ROWS.items()}
"""By name, the functions that take `Inputs` and yield the table's rows."""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(BENCHMARKS))
    parser.add_argument("--events", type=int, default=20_000, help="the number of events in the larger input")
    parser.add_argument("--seed", type=int, default=int(time.time()) % 10**6)
    parser.add_argument("--keep", type=Path, help="a directory that caches the inputs between runs")
    args = parser.parse_args()
    unknown_names = set(args.rows) - set(BENCHMARKS)
    if unknown_names:
        parser.error(f"unknown row {min(unknown_names)}")
    with TemporaryDirectory() as directory_name:
        scratch_directory = Path(directory_name)
        inputs = Inputs(args.keep or scratch_directory, scratch_directory, args.events, args.seed)
        print("| Work | Size | Baseline | Python API | Command | Floor | Peak GB |")
        for name in args.rows or BENCHMARKS:
            for row in BENCHMARKS[name](inputs):
                print(row.format_line(), flush=True)


if __name__ == "__main__":
    main()
