"""The size of shards, the speed of the loader and the memory of the evaluation, on synthetic JetClass files.

    python benchmarks/training_scale.py DIRECTORY [--jets 1000000] [--steps STEP ...]

Each step runs in a new process, with no workers. Times are CPU seconds of all its threads.
"""

import argparse
import multiprocessing
import resource
import time
from pathlib import Path

import numpy as np
import psutil
import synthetic_jetclass

from higgsjet import pipeline
from higgsjet.config import Config
from higgsjet.models.named_features import FeatureInputs, FeatureSpec
from higgsjet.models.named_networks import JETCLASS_FEATURES
from higgsjet.models.preprocessing import FeatureGroup, Scaling
from higgsjet.models.settings import Fold
from higgsjet.pipeline.tasks import evaluate
from higgsjet.pipeline.tasks.training_data import CandidateStream, TrainingSample
from higgsjet.processors.shards import read_header

FILE_SETS = ["train"] * 8 + ["validation", "test"]
"""The set of each of a class's ten files."""
BATCH_SIZE = 512
PARTICLE_COUNT = 128
WEAVER_INPUTS = {
    "pf_points": ("part_deta", "part_dphi"),
    "pf_features": JETCLASS_FEATURES,
    "pf_vectors": ("part_px", "part_py", "part_pz", "part_energy"),
    "pf_mask": ("part_mask",),
}
"""Those of JetClass's full data config."""


def build_config(directory):
    samples = {
        name: {"role": "background" if name == "QCD" else "signal", "files": str(directory / "files"), "labels": [name]}
        for name in synthetic_jetclass.CLASSES
    }
    training = {f"{name}_files": str(directory / "files" / name) for name in set(FILE_SETS)}
    selection = {"jets": {"min_pt": 200}, "rho": None, "max_n2": None}
    return Config(samples=samples, selection=selection, taggers=["n2", "beta3"], training=training, figures=[])


def write_files(directory, jet_count):
    jets_per_file = jet_count // len(FILE_SETS) // len(synthetic_jetclass.CLASSES)
    for seed, file_set in enumerate(FILE_SETS):
        (directory / "files" / file_set).mkdir(parents=True, exist_ok=True)
        for name in synthetic_jetclass.CLASSES:
            synthetic_jetclass.write_jets(directory / f"files/{file_set}/{name}_{seed}.root", name, jets_per_file, seed)


def select_jets(directory, jet_count):
    pipeline.run(build_config(directory), directory / "run", workers=1, until="select")
    shards = list(directory.glob("run/tensors/*/*/*.parquet"))
    candidate_count = sum(read_header(shard)["selected"] for shard in shards)
    print(f"{candidate_count} candidates, {sum(path.stat().st_size for path in shards) / candidate_count:.0f} B each")


def is_in_hashed_half(identities):
    """Select a random half of each file, as the training set of a split by hash does."""
    return (identities >> 40) % 2 == 0


def load_batches(directory, jet_count):
    """Time an epoch of shuffled, scaled and padded batches: from fixed training files, and with a split by hash."""
    groups = {}
    for name, features in WEAVER_INPUTS.items():
        scaling = Scaling(norm_factor=0.7, lower_bound=-5, upper_bound=5, pad_mode="wrap")
        scalings = {} if name == "pf_mask" else dict.fromkeys(features, scaling)
        groups[name] = FeatureGroup(var_names=list(features), var_infos=scalings)
    spec = FeatureSpec.from_groups(groups, {}, PARTICLE_COUNT)
    samples = [
        TrainingSample(sorted(directory.glob(f"run/tensors/*/{name}/*.parquet")), name != "QCD", 1, "", label)
        for label, name in enumerate(synthetic_jetclass.CLASSES)
    ]
    rng = np.random.default_rng(1)
    stream = CandidateStream(samples, "msd", 0.8)
    for label, fold_mask in ("fixed files", Fold(0, 4).is_training), ("split by hash", is_in_hashed_half):
        first_block = stream.read_pool([(0, stream.list_blocks(fold_mask)[0][0])], spec.columns, fold_mask)
        FeatureInputs(spec, first_block)(np.arange(2))  # which compiles the kernels
        rates = []
        megabytes = []
        loaded_count = 0
        start_time = time.process_time()
        pool_start_time = start_time
        for pool in stream(spec.columns, fold_mask, rng):
            get_inputs = FeatureInputs(spec, pool)
            for rows in np.array_split(rng.permutation(len(pool)), -(-len(pool) // BATCH_SIZE)):
                get_inputs(rows)
            loaded_count += len(pool)
            rates.append(len(pool) / (time.process_time() - pool_start_time))
            pool_start_time = time.process_time()
            megabytes.append(psutil.Process().memory_info().rss / 1e6)
        rate = loaded_count / (time.process_time() - start_time)
        error = np.std(rates[1:-1] or rates) / np.sqrt(len(rates))
        quarters = ", ".join(f"{part.max(initial=0):.0f}" for part in np.array_split(np.array(megabytes), 4))
        print(f"{label}: {loaded_count} jets, {rate:.0f} ± {error:.0f} a second; MB in each quarter: {quarters}")


def evaluate_from_histograms(directory, jet_count):
    (directory / "run/manifests/evaluate.json").unlink(missing_ok=True)
    results = pipeline.run(build_config(directory), directory / "run", workers=1, until="fit")
    for name, result in results.taggers.items():
        print(f"{name}: AUC {result.auc:.5f} ± {result.auc_error:.5f}, rejection {result.rejection}")


def evaluate_from_rows(directory, jet_count):
    evaluate.MAX_ROWS = jet_count
    evaluate_from_histograms(directory, jet_count)


STEPS = {
    "write": write_files,
    "select": select_jets,
    "load": load_batches,
    "evaluate": evaluate_from_histograms,
    "evaluate-rows": evaluate_from_rows,
}


def run_step(name, directory, jet_count):
    STEPS[name](directory, jet_count)
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1.024e-3
    print(f"{name}: {time.process_time():.0f} s, peak memory {peak_megabytes:.0f} MB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--jets", type=int, default=1_000_000)
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=list(STEPS))
    arguments = parser.parse_args()
    for name in arguments.steps:
        step_arguments = name, arguments.directory.resolve(), arguments.jets
        process = multiprocessing.get_context("spawn").Process(target=run_step, args=step_arguments)
        process.start()
        process.join()
        if process.exitcode:
            raise SystemExit(process.exitcode)


if __name__ == "__main__":
    main()
