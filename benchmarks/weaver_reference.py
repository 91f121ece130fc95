"""Weaver's Particle Transformer, as the reference of against_weaver.py. It needs only weaver-core, PyTorch and NumPy.

python benchmarks/weaver_reference.py embed WEIGHTS INPUTS.npz OUTPUT.npy
python benchmarks/weaver_reference.py time WEIGHTS INPUTS.npz BATCH_SIZE STEPS [--compile] [--no-dropout]
"""

import argparse
import json
import time

import numpy as np
import torch
from weaver.nn.model.ParticleTransformer import ParticleTransformer

INPUT_NAMES = ("pf_features", "pf_vectors", "pf_mask")
NO_DROPOUT = {"dropout": 0, "attn_dropout": 0, "activation_dropout": 0}
WARM_UP_STEPS = {"cpu": 1, "cuda": 20}


def load_network(path, **options):
    """Return Sophon or ParT, with the settings of their repositories."""
    weights = {name.removeprefix("mod."): values for name, values in torch.load(path, "cpu", weights_only=True).items()}
    is_sophon = "fc.1.bias" in weights
    network = ParticleTransformer(
        input_dim=len(weights["embed.input_bn.bias"]),
        num_classes=188 if is_sophon else 10,
        use_pre_activation_pair=is_sophon,
        fc_params=[(512, 0.1)] if is_sophon else [],
        **options,
    )
    network.load_state_dict(weights)
    network.trimmer.warmup_steps = 0
    return network


def read_inputs(path):
    with np.load(path) as arrays:
        return [torch.from_numpy(arrays[name]) for name in INPUT_NAMES]


def write_embeddings(args):
    network = load_network(args.weights).eval()
    network.fc = None
    with torch.no_grad():
        np.save(args.output, network(*read_inputs(args.inputs)).numpy())


def print_rates(args):
    """Print the jets a second of training and of inference, with weaver's mixed precision on a GPU."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    is_gpu = device == "cuda"
    read_clock = time.perf_counter if is_gpu else time.process_time
    options = {"block_params": NO_DROPOUT if args.no_dropout else None, "compile_model": args.compile}
    network = load_network(args.weights, **options).to(device)
    optimizer = torch.optim.AdamW(network.parameters(), 1e-5, fused=is_gpu)
    if args.compile:
        network = torch.compile(network)
    inputs = read_inputs(args.inputs)
    rng = np.random.default_rng(1)
    batches = [
        [values[rows].pin_memory() if is_gpu else values[rows] for values in inputs]
        for rows in rng.integers(len(inputs[0]), size=(min(args.steps, 16), args.batch_size))
    ]
    labels = torch.from_numpy(rng.integers(2, size=args.batch_size)).to(device)

    def run_step(step):
        batch = [values.to(device, non_blocking=True) for values in batches[step % len(batches)]]
        with torch.autocast(device, torch.bfloat16, enabled=is_gpu), torch.set_grad_enabled(network.training):
            loss = torch.nn.functional.cross_entropy(network(*batch), labels)
        if network.training:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return loss

    rates = {}
    for mode in "training", "inference":
        network.train(mode == "training")
        for step_count in WARM_UP_STEPS[device], args.steps:
            start_time = read_clock()
            for step in range(step_count):
                loss = run_step(step)
            loss.item()  # waits for the GPU
            rates[mode] = step_count * args.batch_size / (read_clock() - start_time)
    print(json.dumps(rates))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    embed_parser = commands.add_parser("embed")
    time_parser = commands.add_parser("time")
    for command_parser, function in (embed_parser, write_embeddings), (time_parser, print_rates):
        command_parser.add_argument("weights")
        command_parser.add_argument("inputs")
        command_parser.set_defaults(function=function)
    embed_parser.add_argument("output")
    time_parser.add_argument("batch_size", type=int)
    time_parser.add_argument("steps", type=int)
    time_parser.add_argument("--compile", action="store_true")
    time_parser.add_argument("--no-dropout", action="store_true")
    args = parser.parse_args()
    args.function(args)


if __name__ == "__main__":
    main()
