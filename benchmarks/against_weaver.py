"""Compares the `transformer` tagger's backbone with weaver's Particle Transformer, in its output and its speed.

python benchmarks/against_weaver.py RUN WEIGHTS.pt DATA_CONFIG.yaml --python PYTHON [--onnx WEIGHTS.onnx] [--steps N]

RUN is the output directory of a run with that tagger, and gives the jets. WEIGHTS.pt and DATA_CONFIG.yaml are from
jet-universe/sophon or jet-universe/particle_transformer. PYTHON is an interpreter with weaver-core and PyTorch.
Rates are in jets for each CPU second or, if there is a GPU, for each second.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from higgsjet.analysis.features.raw_constituents import FEATURES, JET_AXIS, RAW_CONSTITUENTS, RAW_SHAPES, SPECIES_CODES
from higgsjet.analysis.images import dense
from higgsjet.analysis.kinematics import wrap_angle
from higgsjet.models.backend import choose_dtype_policy, describe_device, find_gpu, keras
from higgsjet.models.epochs import build_epoch_function
from higgsjet.models.export import convert_to_onnx
from higgsjet.models.formulas import Formula
from higgsjet.models.networks.transformer import load_backbone
from higgsjet.models.preprocessing import read_preprocessing
from higgsjet.models.runtime import OnnxSession
from higgsjet.models.settings import TransformerSettings
from higgsjet.processors.shards import read_table

REFERENCE_SCRIPT = Path(__file__).with_name("weaver_reference.py")
COMPARED_JET_COUNT = 50
TIMED_JET_COUNT = 2000
TRACK_INPUTS = ("track_summary",)
WARM_UP_STEPS = 2
REUSED_MEMORY_ENVIRONMENT = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}
"""It makes PyTorch reuse freed memory, as TensorFlow does in a run."""


def read_raw_sets(run_directory):
    """Return the dense raw sets of random candidates from the first shard of each sample."""
    directories = sorted({path.parent for path in run_directory.glob("tensors/*/*/*.parquet")})
    rows = read_table([min(directory.glob("*.parquet")) for directory in directories], list(RAW_SHAPES))
    rows = rows[np.random.default_rng(1).permutation(len(rows))[:TIMED_JET_COUNT]]
    return {name: dense(rows[name], shape) for name, shape in RAW_SHAPES.items()}


def build_weaver_inputs(raw_sets, data_config, particle_count):
    """Return weaver's inputs, computed with the formulas and the scalings in its own `data_config`."""
    constituents = raw_sets[RAW_CONSTITUENTS][:, :particle_count]
    columns = dict(zip(FEATURES[RAW_CONSTITUENTS], np.moveaxis(constituents, 2, 0), strict=True))
    columns |= dict(zip(FEATURES[JET_AXIS], np.moveaxis(raw_sets[JET_AXIS], 2, 0), strict=True))
    is_present = columns["part_energy"] > 0
    columns = {name: np.broadcast_to(values, is_present.shape)[is_present] for name, values in columns.items()}
    px, py, pz = (columns[f"part_{name}"].astype(float) for name in ("px", "py", "pz"))
    columns["part_deta"] = (np.arcsinh(pz / np.hypot(px, py)) - columns["jet_eta"]) * np.sign(columns["jet_eta"])
    columns["part_dphi"] = wrap_angle(np.arctan2(py, px) - columns["jet_phi"])
    columns |= {flag: abs(columns["species"]) == code for flag, code in SPECIES_CODES.items()}
    columns["part_charge"] = np.sign(columns["species"]) * ~columns["part_isPhoton"]

    counts = is_present.sum(axis=1)
    wrapped_indices = (np.cumsum(counts) - counts)[:, None] + np.arange(particle_count) % counts[:, None]
    preprocessing = read_preprocessing(data_config)
    inputs = {"pf_mask": is_present[:, None].astype(np.float32)}
    for input_name in "pf_features", "pf_vectors":
        features = [
            scaling(Formula(name, preprocessing.definitions).evaluate(columns.__getitem__))[wrapped_indices]
            for name, scaling in preprocessing.groups[input_name].var_infos.items()
        ]
        inputs[input_name] = np.stack(features, axis=1).astype(np.float32)
    return inputs


def run_reference(python, command, weights, inputs, *arguments):
    """Return the standard output of weaver_reference.py for these `inputs`."""
    with TemporaryDirectory() as directory:
        input_path = Path(directory, "inputs.npz")
        np.savez(input_path, **inputs)
        command_line = [python, REFERENCE_SCRIPT, command, weights, input_path, *map(str, arguments)]
        environment = os.environ | REUSED_MEMORY_ENVIRONMENT
        return subprocess.run(command_line, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout


def build_backbone(weights, particle_count):
    return load_backbone(TransformerSettings(pretrained=str(weights), particles=particle_count), TRACK_INPUTS)


def measure_rate(run_steps, step_count, batch_size):
    """Return the jets a second of `run_steps(step_count)`, after it is compiled."""
    read_clock = time.perf_counter if find_gpu() else time.process_time
    run_steps(WARM_UP_STEPS)
    start_time = read_clock()
    run_steps(step_count)
    return step_count * batch_size / (read_clock() - start_time)


def print_differences(args, raw_sets):
    """Print the largest difference from weaver's embedding, for each way to compute ours."""
    raw_sets = {name: values[:COMPARED_JET_COUNT] for name, values in raw_sets.items()}
    weaver_inputs = build_weaver_inputs(raw_sets, args.data_config, args.particles)
    with TemporaryDirectory() as directory:
        output_path = Path(directory, "embeddings.npy")
        run_reference(args.python, "embed", args.weights, weaver_inputs, output_path)
        expected = np.load(output_path)
    print(f"weaver's embedding: root mean square {np.sqrt(np.mean(expected**2)):.2f}")
    for weights in filter(None, (args.weights, args.onnx)):
        backbone = build_backbone(weights, args.particles)
        actual = keras.ops.convert_to_numpy(backbone(raw_sets))[:, 0]
        print(f"{weights.name} in Keras: differs by up to {abs(actual - expected).max():.1e}", flush=True)
    session = OnnxSession(args.weights, convert_to_onnx(backbone, ""))
    print(f"after export to ONNX: differs by up to {abs(session(raw_sets) - expected).max():.1e}")

    def embed_jets(jet_count):
        session({name: values[:jet_count] for name, values in raw_sets.items()})

    rate = measure_rate(embed_jets, COMPARED_JET_COUNT, batch_size=1)
    print(f"inference with ONNX Runtime: {rate:.0f} jets a second", flush=True)


def measure_keras_rates(weights, raw_sets, particle_count, batch_size, step_count):
    """Return the rates of the backbone with one output neuron, in the steps and the precision of a run."""
    dtype_policy = choose_dtype_policy(allows_mixed_precision=True)
    print("higgsjet", describe_device(dtype_policy))
    keras.config.set_dtype_policy(dtype_policy)
    backbone = build_backbone(weights, particle_count)
    score = keras.layers.Dense(1, activation="sigmoid", dtype="float32")(backbone.output[:, 0])
    model = keras.Model(backbone.input, score)
    run_epoch = build_epoch_function(model, keras.optimizers.AdamW(1e-5), keras.losses.binary_crossentropy)
    rng = np.random.default_rng(1)
    labels = rng.integers(2, size=(batch_size, 1)).astype(np.float32)
    batches = [
        ({name: values[rows] for name, values in raw_sets.items()}, labels, np.ones(batch_size, np.float32))
        for rows in rng.integers(len(raw_sets[JET_AXIS]), size=(16, batch_size))
    ]

    def iter_batches(count):
        yield from islice(cycle(batches), count)

    return {
        "training": measure_rate(lambda count: run_epoch(iter_batches(count)), step_count, batch_size),
        "inference": measure_rate(lambda count: model.predict(iter_batches(count), verbose=0), step_count, batch_size),
    }


def print_rates(args, raw_sets):
    print(measure_keras_rates(args.weights, raw_sets, args.particles, args.batch_size, args.steps), flush=True)
    weaver_inputs = build_weaver_inputs(raw_sets, args.data_config, args.particles)
    for options in [["--no-dropout"], [], *([["--no-dropout", "--compile"]] if find_gpu() else [])]:
        output = run_reference(args.python, "time", args.weights, weaver_inputs, args.batch_size, args.steps, *options)
        print("weaver", *options, json.loads(output), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in "run", "weights", "data_config":
        parser.add_argument(name, type=Path)
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--onnx", type=Path, help="the same model as ONNX")
    parser.add_argument("--particles", type=int, default=128)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--steps", type=int, help="time this many steps, in place of comparing the outputs")
    args = parser.parse_args()
    raw_sets = read_raw_sets(args.run)
    if args.steps:
        print_rates(args, raw_sets)
    else:
        print_differences(args, raw_sets)


if __name__ == "__main__":
    main()
