"""The learning curve of the `transformer` tagger, beside `mass-blind` and the unchanged Sophon on the same events.

python benchmarks/transformer_gains.py RUN SOPHON.pt [--rows NAME ...] [--write]

RUN is the output directory of `higgsjet run two-stream`. The transformers are trained here, in four folds. They and
their outputs are cached in RUN-retrained.
"""

import argparse
from pathlib import Path

from doc_tables import print_table
from tagger_outputs import SOPHON, TRANSFORMER_FRACTIONS, TaggerOutputs
from tagger_tables import REFERENCE_LABEL, build_gains_table

from higgsjet.config import load_config

CONFIG = load_config("two-stream")
LABELS = [SOPHON, REFERENCE_LABEL, *TRANSFORMER_FRACTIONS]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("weights", type=Path)
    parser.add_argument("--rows", nargs="+", choices=LABELS, default=LABELS)
    parser.add_argument("--write", action="store_true", help="write the table into docs/")
    args = parser.parse_args()
    header, rows = build_gains_table([TaggerOutputs(args.run, CONFIG, args.weights)], args.rows)
    print_table(header, rows, "transformer.md" if args.write else None, "gains")


if __name__ == "__main__":
    main()
