"""Small Particle Transformers with random weights, in the files that weaver writes. PyTorch is not needed."""

import io
import pickle
import sys
from collections import OrderedDict
from types import ModuleType
from unittest.mock import patch
from zipfile import ZipFile

import numpy as np

SIZE = 8
HEAD_COUNT = 2
PAIR_SIZE = 6


def build_state_dict(class_count=188, feature_count=17, is_legacy=True, seed=1):
    """Return the weights of one attention block and one class block. Before version 0.5, weaver `is_legacy`."""
    rng = np.random.default_rng(seed)
    weights = {"cls_token": rng.normal(size=(1, 1, SIZE))}

    def add_linear(prefix, output_size, *input_shape):
        weights[f"{prefix}weight"] = rng.normal(size=(output_size, *input_shape)) / np.sqrt(input_shape[0])
        weights[f"{prefix}bias"] = rng.normal(0, 0.3, output_size)

    def add_norm(name, size, has_statistics=False):
        weights[f"{name}.weight"] = rng.uniform(0.5, 1.5, size)
        weights[f"{name}.bias"] = rng.normal(0, 0.3, size)
        if has_statistics:
            weights[f"{name}.running_mean"] = rng.normal(0, 0.3, size)
            weights[f"{name}.running_var"] = rng.uniform(1, 4, size)

    add_norm("embed.input_bn", feature_count, has_statistics=True)
    add_norm("embed.embed.0", feature_count)
    add_linear("embed.embed.1.", SIZE, feature_count)
    add_norm("pair_embed.embed.0", 4, has_statistics=True)
    for index, input_size, output_size in (1, 4, PAIR_SIZE), (4, PAIR_SIZE, HEAD_COUNT):
        add_linear(f"pair_embed.embed.{index}.", output_size, input_size, 1)
        add_norm(f"pair_embed.embed.{index + 1}", output_size, has_statistics=True)
    for block in "blocks.0", "cls_blocks.0":
        weights[f"{block}.c_attn"] = rng.uniform(0.5, 1.5, HEAD_COUNT)
        weights[f"{block}.w_resid"] = rng.uniform(0.5, 1.5, SIZE)
        add_linear(f"{block}.attn.in_proj{'_' if is_legacy else '.'}", 3 * SIZE, SIZE)
        add_linear(f"{block}.attn.out_proj.", SIZE, SIZE)
        add_linear(f"{block}.fc1.", 4 * SIZE, SIZE)
        add_linear(f"{block}.fc2.", SIZE, 4 * SIZE)
        for name in "pre_attn_norm", "post_attn_norm", "pre_fc_norm":
            add_norm(f"{block}.{name}", SIZE)
        add_norm(f"{block}.post_fc_norm", 4 * SIZE)
    add_norm("norm", SIZE)
    add_linear("fc.0.", class_count, SIZE)
    return {f"mod.{name}": values.astype(np.float32) for name, values in weights.items()}


def build_raw_sets(particle_counts, seed=1):
    """Return the dense raw sets of random jets, with all species. The masses are far above float32's rounding."""
    rng = np.random.default_rng(seed)
    shape = (len(particle_counts), 128)
    pt = -np.sort(-rng.uniform(1, 20, shape))
    eta = rng.uniform(-1, 1, (shape[0], 1)) + rng.normal(0, 0.2, shape)
    phi = rng.choice([3.1, -1.0], (shape[0], 1)) + rng.normal(0, 0.2, shape)
    momenta = [pt * np.cos(phi), pt * np.sin(phi), pt * np.sinh(eta), np.hypot(pt * np.cosh(eta), 2)]
    species = rng.integers(-3, 5, shape)
    has_track = (species != 0) & (species != 4)
    impact_parameters = [rng.uniform(low, 2, shape) * has_track for low in (-2, 0, -2, 0)]
    is_present = np.arange(128) < np.array(particle_counts)[:, None]
    constituents = np.stack([*momenta, species, *impact_parameters], axis=2) * is_present[..., None]
    px, py, pz, energy = constituents[..., :4].sum(axis=1).T
    axis = np.stack([np.hypot(px, py), np.arcsinh(pz / np.hypot(px, py)), np.arctan2(py, px), energy], axis=1)
    return {"raw_constituents": constituents.astype(np.float32), "jet_axis": axis[:, None].astype(np.float32)}


def write_checkpoint(path, state_dict):
    """Write `state_dict` in the format of `torch.save`, and return `path` as a string."""
    storage_class = type("FloatStorage", (), {"__module__": "torch"})
    rebuild_tensor = type("_rebuild_tensor_v2", (), {"__module__": "torch._utils"})
    modules = {name: ModuleType(name) for name in ("torch", "torch._utils")}
    modules["torch"].FloatStorage = storage_class
    modules["torch._utils"]._rebuild_tensor_v2 = rebuild_tensor
    storages = []

    class TensorPickler(pickle.Pickler):
        def reducer_override(self, value):
            if not isinstance(value, np.ndarray):
                return NotImplemented
            values = np.ascontiguousarray(value)
            strides = tuple(stride // values.itemsize for stride in values.strides)
            return rebuild_tensor, (values.data, 0, values.shape, strides, False, OrderedDict())

        def persistent_id(self, value):
            if not isinstance(value, memoryview):
                return None
            storages.append(value.tobytes())
            return "storage", storage_class, str(len(storages) - 1), "cpu", value.nbytes // value.itemsize

    content = io.BytesIO()
    with patch.dict(sys.modules, modules):
        TensorPickler(content, protocol=2).dump(OrderedDict(state_dict))
    with ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", content.getvalue())
        archive.writestr("archive/version", "3\n")
        for key, storage in enumerate(storages):
            archive.writestr(f"archive/data/{key}", storage)
    return str(path)
