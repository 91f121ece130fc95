"""The mass scan of the search with a transformer, on QCD jets that hold no signal.

python benchmarks/transformer_search.py RUN SOPHON.pt [--rows NAME ...] [--jets N]

RUN is as for transformer_gains.py. The data are untagged jets from real_qcd.py, which are generated and selected in
RUN-collisions.
"""

import argparse
from pathlib import Path

import awkward as ak
import numpy as np
import real_qcd
from tagger_outputs import TRANSFORMER_FRACTIONS, TaggerOutputs, is_frozen
from tagger_search import MASS_COLUMNS, build_columns, build_search, filter_columns
from transformer_gains import CONFIG

from higgsjet import pipeline
from higgsjet.config import load_config
from higgsjet.models.scoring import compute_outputs
from higgsjet.models.taggers import EMBEDDING
from higgsjet.processors.shards import read_table

SIMULATED_EVENT_COUNT = 100
"""A run with a network needs simulated samples. Only its data are read here."""


def select_data(directory, jet_count):
    """Return the shards of at least `jet_count` jets, after generating and selecting those that are missing."""
    samples = {
        "ggh-bb": {"role": "signal"},
        "qcd": {"role": "background"},
        "singlet-bb": {"role": "training"},
        "collisions": {"role": "data", "files": real_qcd.ensure_data_files(directory / "collisions", jet_count)},
    }
    config = load_config(
        "two-stream",
        events=SIMULATED_EVENT_COUNT,
        samples=samples,
        selection=real_qcd.SELECTION,
        taggers=["mass-blind"],
        collisions={"unblind": True},
        eft=None,
    )
    pipeline.run(config, directory / "run", until="select")
    return sorted(directory.glob("run/tensors/*/collisions/*.parquet"))


def score_jets(run, label, jets):
    """Return the outputs for `jets`. Each is scored by the fold that its identity selects."""
    if is_frozen(label):
        jets[EMBEDDING] = ak.from_regular(run.compute_embeddings(jets))
    outputs = np.zeros((len(jets), 2))
    for model, fold in zip(run.load_models(label), run.folds, strict=True):
        is_test = fold.is_test(jets.identity)
        outputs[is_test] = compute_outputs(model, jets[is_test])
    return outputs


def print_mass_scans(run, label, shards):
    """Print the scans of a search with no simulated QCD, whose bands are fitted to the data in `shards`."""
    jets = read_table(shards, ["identity", "msd", "pt", *run.list_input_names(label)])
    data_outputs = run.load_cached(f"{label}, {len(jets)} data jets", lambda: score_jets(run, label, jets))
    test_outputs, _ = run.load_outputs(label)
    for mass_column in MASS_COLUMNS:
        signal = filter_columns(build_columns(run.events, test_outputs, mass_column), np.asarray(run.events.is_signal))
        data = build_columns(jets, data_outputs, mass_column)
        search = build_search(run.config, label, mass_column, data, {"higgs": signal, "data": data})
        measurement = search.observed_fit.build_measurement(search.withholding_reason)
        print(f"{label}, {mass_column}: {len(jets)} jets, goodness of fit {measurement.p_value}")
        real_qcd.print_scan(measurement)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("weights", type=Path)
    parser.add_argument("--rows", nargs="+", choices=TRANSFORMER_FRACTIONS, default=["fine-tuned"])
    parser.add_argument("--jets", type=int, default=7000, help="the minimum number of jets in the data")
    args = parser.parse_args()
    run = TaggerOutputs(args.run, CONFIG, args.weights)
    shards = select_data(args.run.with_name(f"{args.run.name}-collisions"), args.jets)
    for label in args.rows:
        print_mass_scans(run, label, shards)


if __name__ == "__main__":
    main()
