"""Toy events with particles, and a linear ONNX network that replaces a training."""

from uuid import uuid4
from zipfile import ZipFile

import awkward as ak
import numpy as np
import toy
from onnx import TensorProto, helper, numpy_helper

from higgsjet.analysis.features.tensors import NAMED_FEATURES
from higgsjet.models.export import CARD_NAME
from higgsjet.models.store import ONNX_MEMBER
from higgsjet.pipeline.tasks.train import get_model_name
from higgsjet.pipeline.trained_model import TrainedModel

JET_PARTICLE_COUNT = 12
RECOIL_PARTICLE_COUNT = 4
STORED_MASS_FACTOR = 1.05


def make_events(event_count, seed):
    """Return events with a two-pronged 600 GeV jet at φ = 0, which four particles balance exactly."""
    rng = np.random.default_rng(seed)
    shape = (event_count, JET_PARTICLE_COUNT)
    mass = rng.uniform(60, 180, (event_count, 1))
    pt = rng.uniform(45, 55, shape)
    eta = np.resize([-1, 1], JET_PARTICLE_COUNT) * mass / 600 + rng.normal(0, 0.01, shape)
    phi = rng.normal(0, 0.01, shape)
    recoil = -np.sum(pt * np.exp(1j * phi), axis=1, keepdims=True) / RECOIL_PARTICLE_COUNT
    ones = np.ones((event_count, RECOIL_PARTICLE_COUNT))
    particles = {
        "pt": np.hstack([pt, abs(recoil) * ones]),
        "eta": np.hstack([eta, np.linspace(-3, 3, RECOIL_PARTICLE_COUNT) * ones]),
        "phi": np.hstack([phi, np.angle(recoil) * ones]),
    }
    particles = {name: values.astype(np.float32) for name, values in particles.items()}
    particles["mass"] = np.zeros_like(particles["pt"])
    particles["charge"] = np.ones_like(particles["pt"], np.int32)
    return {
        "run": np.ones(event_count, np.uint32),
        "luminosityBlock": np.ones(event_count, np.uint32),
        "event": 1000 * seed + np.arange(event_count, dtype=np.uint64),
        "genWeight": np.ones(event_count),
        "PFCands": ak.zip({name: ak.from_regular(values) for name, values in particles.items()}),
    }


def make_stored_jet_events(event_count, **options):
    """Return events with a two-pronged jet of 60 to 180 GeV, whose stored mass is `STORED_MASS_FACTOR` higher."""
    rng = np.random.default_rng(1)
    shape = (event_count, 20)
    mass = rng.uniform(60, 180, (event_count, 1))
    particles = {
        "pt": np.full(shape, 30.0),
        "eta": np.tile([-1, 1], 10) * mass / 600 + rng.normal(0, 0.003, shape),
        "phi": rng.normal(0, 0.003, shape),
        "mass": np.zeros(shape),
        "charge": np.ones(shape, int),
    }
    branches = toy.make_events(
        event_count, 1, pt=600, eta=0, phi=0, msoftdrop=STORED_MASS_FACTOR * mass[:, 0], **options
    )
    return branches | {"PFCands": ak.zip({name: ak.from_regular(values) for name, values in particles.items()})}


def build_network(tensor, mass_factor):
    """Return a network whose score is the second feature of `tensor`, with a constant `mass_factor` unless None."""
    feature_count = len(NAMED_FEATURES[tensor])
    biases = np.float32([0] if mass_factor is None else [0, np.log(mass_factor)])
    weights = np.zeros((feature_count, len(biases)), np.float32)
    weights[1, 0] = 1
    graph = helper.make_graph(
        [
            helper.make_node("Flatten", [tensor], ["features"]),
            helper.make_node("Gemm", ["features", "weights", "biases"], ["score"]),
        ],
        "linear",
        [helper.make_tensor_value_info(tensor, TensorProto.FLOAT, ["batch", 1, feature_count])],
        [helper.make_tensor_value_info("score", TensorProto.FLOAT, ["batch", len(biases)])],
        [numpy_helper.from_array(weights, "weights"), numpy_helper.from_array(biases, "biases")],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()


def store_all_tensors(monkeypatch):
    """Make a run store every image and set, and not only those of its taggers."""
    monkeypatch.setattr("higgsjet.config.queries.list_stored_tensors", lambda shapes, networks: frozenset(shapes))


def replace_training(monkeypatch, mass_factor=1.0, tensor="event_summary"):
    """Make each training store `build_network` with the real card. Fold n has `mass_factor` times 1.03ⁿ."""

    def store_network(context, settings, data) -> TrainedModel:
        card = settings.card.model_copy(update={"images": (tensor,)})
        fold_factor = mass_factor * 1.03**card.fold.number if settings.network.regresses_mass else None
        model_name = get_model_name(card.tagger, card.fold)
        path = context.reserve_output(model_name)
        path.parent.mkdir(exist_ok=True)
        with ZipFile(path, "w") as archive:
            archive.writestr(CARD_NAME, card.model_dump_json())
            archive.writestr(ONNX_MEMBER, build_network(tensor, fold_factor))
        return TrainedModel(
            tagger=card.tagger,
            fold=card.fold,
            path=model_name,
            inputs=card.images,
            training_id=uuid4().hex,
            history=card.history,
            file_dependencies={},
        )

    store_all_tensors(monkeypatch)
    monkeypatch.setattr("higgsjet.pipeline.plan.train_model", store_network)
