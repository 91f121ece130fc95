"""Speed benchmarks of the features that take a user's arrays, network or process, or export jets, at two sizes."""

from functools import partial

import awkward as ak
import numpy as np
import onnx
import stock
import synthetic_jetclass
import uproot
from feature_rows import JET_RADIUS, MIN_JET_PT_GEV, measure_api_and_command, simulate_particles
from measuring import Row, measure_cpu_seconds, replicate_events, run_command, split_into_samples

from higgsjet import pipeline, substructure
from higgsjet.analysis.jets.clustering import cluster_anti_kt

WARM_UP_JET_COUNT = 20
BASELINE_OBSERVABLES = ["pt", "mass", "msd", "n2", "tau1", "tau2", "beta3", "lund_delta", "lund_kt"]
COORDINATES = ("px", "py", "pz", "E")
NETWORK_FEATURES = ["part_logptrel", "part_deta", "part_dphi", "part_deltaR", "part_charge", "part_d0", "part_dz"]
NETWORK_WIDTH = 32
NETWORK_GRAPH = f"""
<ir_version: 8, opset_import: ["" : 12]>
deep_sets (float[N, 128, {len(NETWORK_FEATURES)}] features) => (float[N, 2] probabilities) {{
    products = MatMul(features, hidden_kernel)
    activations = Relu(products)
    sums = ReduceSum<axes = [1], keepdims = 0>(activations)
    logits = MatMul(sums, output_kernel)
    probabilities = Softmax(logits)
}}
"""
"""It is so small that the time is that of reading the jets and computing their features."""
Z_PRIME_COMMANDS = ["NewGaugeBoson:ffbar2gmZZprime = on", "32:m0 = 1500", "32:onMode = off", "32:onIfAny = 1 2 3 4 5"]


def measure_substructure(inputs):
    """Yield the rows of `higgsjet.substructure`. The baseline of the observables is FastJet's Python bindings."""
    jets = ak.flatten(cluster_anti_kt(simulate_particles(inputs), JET_RADIUS, MIN_JET_PT_GEV))
    constituents = ak.zip({name: getattr(jets.constituents, name) for name in COORDINATES}, with_name="Momentum4D")
    compute_observables = partial(substructure.compute_observables, names=BASELINE_OBSERVABLES)
    functions = {
        "`compute_observables`": compute_observables,
        "`compute_observables`, C2, D2 and τ32": partial(substructure.compute_observables, names=["c2", "d2", "tau32"]),
        "`apply_soft_drop`": substructure.apply_soft_drop,
        "`compute_lund_tree`": substructure.compute_lund_tree,
        "`compute_lund_images`": substructure.compute_lund_images,
        "`compute_jet_images`": substructure.compute_jet_images,
    }
    for function in functions.values():
        function(constituents[:WARM_UP_JET_COUNT])
    for jet_count in inputs.list_sizes(0.5):
        size = f"{jet_count} jets"
        indices = np.arange(jet_count) % len(jets)
        particles = ak.to_packed(constituents[indices])
        baseline_seconds = measure_cpu_seconds(partial(stock.measure_jets, jets[indices], particles, JET_RADIUS))
        for work, function in functions.items():
            seconds = measure_cpu_seconds(partial(function, particles))
            yield Row(work, size, baseline_seconds if function is compute_observables else None, seconds)
        padded = ak.pad_none(particles, ak.max(ak.num(particles)))
        array = np.stack([ak.to_numpy(ak.fill_none(padded[name], 0)) for name in COORDINATES], axis=-1)
        seconds = measure_cpu_seconds(partial(compute_observables, array, coordinates=COORDINATES))
        yield Row("`compute_observables`, padded NumPy", size, baseline_seconds, seconds)


def write_network(path, seed):
    """Write `NETWORK_GRAPH` with random weights."""
    rng = np.random.default_rng(seed)
    model = onnx.parser.parse_model(NETWORK_GRAPH)
    shapes = {"hidden_kernel": (len(NETWORK_FEATURES), NETWORK_WIDTH), "output_kernel": (NETWORK_WIDTH, 2)}
    for name, shape in shapes.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(rng.normal(0, 0.1, shape).astype("f4"), name))
    onnx.save(model, path)


def measure_external_scoring(inputs):
    """Yield the rows of `score` with a network from elsewhere, on JetClass's format. The floor is reading the file."""
    model_path = inputs.make_path(".onnx")
    write_network(model_path, inputs.seed)
    config_path = inputs.write_config(
        onnx={"mine": {"file": model_path, "inputs": NETWORK_FEATURES, "signal": 1}},
        selection={"jets": {"min_pt": 200}, "rho": None, "max_n2": None},
    )
    for jet_count in inputs.list_sizes(10):
        path = inputs.make_path(".root")
        synthetic_jetclass.write_jets(path, "Hbb", jet_count, inputs.seed)
        options = {"config": config_path, "workers": 1}
        seconds = measure_cpu_seconds(partial(pipeline.score, model_path, [path], inputs.make_path(".pq"), **options))
        usage = run_command(
            "score", model_path, path, "--out", inputs.make_path(".pq"), "--config", config_path, "--workers", 1
        )
        with uproot.open(path) as file:
            reading_seconds = measure_cpu_seconds(file["tree"].arrays)
        yield Row("`score`, a network from elsewhere", f"{jet_count} jets", None, seconds, usage, reading_seconds)


def measure_jetclass_export(inputs):
    """Yield the rows of `events --format jetclass`."""
    (source_path,) = inputs.simulate_files("ggh-bb", 2000)
    for event_count in inputs.list_sizes():
        files = [
            replicate_events(source_path, inputs.make_path(".root"), event_count // 2, first_event)
            for first_event in (0, event_count)
        ]
        run_directory = inputs.make_path()
        config_path = inputs.write_config(samples=split_into_samples(files), taggers=[], figures=[])
        pipeline.run(config_path, run_directory, workers=1, until="histogram")
        for suffix in ".parquet", ".root":
            work = f"`events --format jetclass`, {suffix}"
            options = {"format": "jetclass", "workers": 1}
            size = f"{event_count} events"
            yield measure_api_and_command(inputs, work, size, pipeline.events, run_directory, suffix, **options)


def measure_own_process(inputs):
    """Yield the rows of `simulate` with a process that is given by Pythia's commands."""
    samples = {
        "zp": {"role": "signal", "generator": "pythia", "pythia": Z_PRIME_COMMANDS},
        "qcd": {"role": "background"},
    }
    config_path = inputs.write_config(samples=samples, selection={"b_tag": None}, taggers=[])
    for event_count in inputs.list_sizes(0.05):
        options = {"events": event_count, "config": config_path, "workers": 1}
        size = f"{event_count} events"
        yield measure_api_and_command(inputs, "`simulate` a Z′", size, pipeline.simulate, "zp", ".root", **options)


ROWS = {
    "substructure": measure_substructure,
    "score-external": measure_external_scoring,
    "jetclass-export": measure_jetclass_export,
    "own-process": measure_own_process,
}
