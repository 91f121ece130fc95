"""Finding and reading pretrained weights."""

import os
from pathlib import Path
from zipfile import ZipFile

import huggingface_hub
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx.helper import make_node
from weaver_checkpoint import HEAD_COUNT, PAIR_SIZE, SIZE, build_state_dict, write_checkpoint

from higgsjet.config.paths import resolve_paths
from higgsjet.errors import UserError
from higgsjet.models.pretrained import Architecture, load_pretrained
from higgsjet.models.settings import TransformerSettings
from higgsjet.models.weight_files import read_state_dict
from higgsjet.settings import validate_settings


def load_weights(name, **settings):
    return load_pretrained(TransformerSettings(pretrained=str(name), **settings))


def test_checkpoint_gives_its_weights_and_architecture(tmp_path):
    state_dict = build_state_dict()
    path = write_checkpoint(tmp_path / "model.pt", {f"module.{name}": values for name, values in state_dict.items()})
    actual = read_state_dict(Path(path))
    assert len(actual) == len(state_dict)
    for name, values in actual.items():
        assert_array_equal(values, state_dict[f"mod.{name}"])
    assert load_weights(path).architecture == Architecture("sophon", 17, (SIZE,), (PAIR_SIZE, HEAD_COUNT), 32, 1, 1)


def test_checkpoint_cannot_call_a_function(tmp_path):
    class DirectoryMaker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    path = write_checkpoint(tmp_path / "model.pt", build_state_dict() | {"extra": DirectoryMaker()})
    with pytest.raises(UserError, match=r"training\.transformer\.pretrained.*mkdir.*only a state_dict"):
        load_weights(path)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("state_dict", "message"),
    [
        ({"mod.fc.0.bias": np.zeros(10, np.float32)}, "lacks the weight 'cls_token'"),
        (build_state_dict() | {"mod.blocks.0.fc1_g.bias": np.zeros(8, np.float32)}, "fc1_g.bias belongs to an arch"),
        (build_state_dict() | {"mod.norm.bias": np.full(8, np.nan, np.float32)}, "not finite"),
        (build_state_dict(feature_count=20), "takes 20 features"),
        (build_state_dict(class_count=2), "2 classes needs training.transformer.family"),
    ],
)
def test_other_models_are_refused(state_dict, message, tmp_path):
    with pytest.raises(UserError, match=message):
        load_weights(write_checkpoint(tmp_path / "model.pt", state_dict))


def test_family_can_be_given_for_a_model_with_other_classes(tmp_path):
    path = write_checkpoint(tmp_path / "model.pt", build_state_dict(class_count=2))
    assert load_weights(path, family="part").architecture.family == "part"


def test_missing_and_damaged_files_are_refused(tmp_path):
    with pytest.raises(UserError, match=r"can't read .*absent\.pt: No such file"):
        load_weights(tmp_path / "absent.pt")
    for name in "text.pt", "text.onnx":
        (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1")
        with pytest.raises(UserError, match=f"can't read the weights in .*{name}"):
            load_weights(tmp_path / name)
    complete_path = write_checkpoint(tmp_path / "complete.pt", build_state_dict())
    with ZipFile(complete_path) as source, ZipFile(tmp_path / "short.pt", "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name)[: 4 if "/data/" in name else None])
    with pytest.raises(UserError, match="has only 1 stored values"):
        load_weights(tmp_path / "short.pt")


def list_exported_operations(weights):
    """Return the (operator, weights) of the nodes with weights, as PyTorch's exporter orders and renames them."""
    operations = []

    def add_named(operator, name):
        operations.append((operator, {key: values for key, values in weights.items() if key.startswith(f"{name}.")}))

    def add_unnamed(operator, *arrays):
        operations.append((operator, {f"{len(operations)}{index}": values for index, values in enumerate(arrays)}))

    def add_linear(prefix):
        add_unnamed("MatMul", weights[f"{prefix}weight"].T)
        operations.append(("Add", {f"{prefix}bias": weights[f"{prefix}bias"]}))

    add_named("BatchNormalization", "mod.embed.input_bn")
    add_named("Mul", "mod.embed.embed.0")
    add_linear("mod.embed.embed.1.")
    add_named("BatchNormalization", "mod.pair_embed.embed.0")
    for index in 1, 4:
        convolution = f"mod.pair_embed.embed.{index}"
        norm = f"mod.pair_embed.embed.{index + 1}"
        scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        bias = (weights[f"{convolution}.bias"] - weights[f"{norm}.running_mean"]) * scale + weights[f"{norm}.bias"]
        add_unnamed("Conv", weights[f"{convolution}.weight"] * scale[:, None, None], bias)
    for block in "mod.blocks.0", "mod.cls_blocks.0":
        add_named("Mul", f"{block}.pre_attn_norm")
        if "cls" in block:
            for rows in slice(SIZE), slice(SIZE, None):
                add_unnamed("MatMul", weights[f"{block}.attn.in_proj_weight"][rows].T)
                add_unnamed("Add", weights[f"{block}.attn.in_proj_bias"][rows])
        else:
            add_linear(f"{block}.attn.in_proj_")
        add_linear(f"{block}.attn.out_proj.")
        add_unnamed("Mul", weights[f"{block}.c_attn"].reshape(1, 1, 1, -1))
        for name in "post_attn_norm", "pre_fc_norm", "post_fc_norm":
            add_named("Mul", f"{block}.{name}")
        add_linear(f"{block}.fc1.")
        add_linear(f"{block}.fc2.")
        operations.append(("Mul", {name: weights[name] for name in (f"{block}.w_resid", "mod.cls_token")}))
    add_named("Mul", "mod.norm")
    add_named("Gemm", "mod.fc.0")
    return operations


def test_onnx_export_gives_the_weights_of_its_checkpoint(write_model, tmp_path):
    state_dict = build_state_dict()
    operations = list_exported_operations(state_dict)
    nodes = [make_node(operator, ["x", *constants], ["y"]) for operator, constants in operations]
    constants = {name: values for _, node_constants in operations for name, values in node_constants.items()}
    actual = load_weights(write_model(nodes, constants=constants))
    expected = load_weights(write_checkpoint(tmp_path / "model.pt", state_dict))
    assert actual.architecture == expected.architecture
    for name, weights in expected.layer_weights.items():
        for actual_values, expected_values in zip(actual.layer_weights[name], weights, strict=True):
            assert_allclose(actual_values, expected_values, atol=1e-6, err_msg=name)


def test_hub_model_is_downloaded_and_must_have_one_checkpoint(tmp_path, monkeypatch):
    def download_snapshot(repository, allow_patterns):
        if not (tmp_path / repository).exists():
            raise OSError("404 Client Error")
        return str(tmp_path / repository)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download_snapshot)
    for name, feature_count in ("one/models/model", 17), ("two/full", 17), ("two/kin", 7):
        path = tmp_path / f"owner/{name}.pt"
        path.parent.mkdir(parents=True, exist_ok=True)
        write_checkpoint(path, build_state_dict(feature_count=feature_count))
    (tmp_path / "owner/one/model.onnx").touch()
    assert load_weights("owner/one").architecture.feature_count == 17
    assert load_weights("hf://owner/two/kin.pt").architecture.feature_count == 7
    with pytest.raises(UserError, match=r"has 2 files of weights: name one, such as hf://owner/two/full\.pt"):
        load_weights("owner/two")
    with pytest.raises(UserError, match="can't download owner/three from Hugging Face: 404"):
        load_weights("owner/three")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("sophon.onnx", "/config/sophon.onnx"),
        ("models/sophon.pt", "/config/models/sophon.pt"),
        ("jet-universe/sophon", "jet-universe/sophon"),
        ("hf://jet-universe/sophon/model.pt", "hf://jet-universe/sophon/model.pt"),
    ],
)
def test_only_a_file_is_resolved_against_the_config(name, expected):
    assert resolve_paths({"pretrained": name}, Path("/config")) == {"pretrained": expected}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"freeze": True}, "freeze needs a value for pretrained"),
        ({"pretrained": "a.pt", "blocks": 2}, "blocks is fixed"),
    ],
)
def test_contradictory_settings_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        validate_settings(TransformerSettings, settings, "test")
