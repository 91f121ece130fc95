"""Finding a pretrained Particle Transformer, and converting its weights to the layers of our Keras model."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from higgsjet.errors import UserError, format_error_line
from higgsjet.models.settings import TransformerSettings
from higgsjet.models.weight_files import WEIGHT_SUFFIXES, StateDict, read_state_dict

SETTING_NAME = "training.transformer.pretrained"
HUB_PREFIX = "hf://"
HUB_MODEL_PATTERN = re.compile(r"\w[\w.-]*/\w[\w.-]*")
NORM_EPSILON = 1e-5
FAMILIES_BY_CLASS_COUNT = {188: "sophon", 10: "part"}
FEATURE_COUNTS = (7, 13, 17)
"""The sizes of JetClass's sets of features: kinematics, with particle types, and with impact parameters too."""

LayerWeights = dict[str, list[np.ndarray]]
"""For each Keras layer's name, the argument of its `set_weights`."""


@dataclass(frozen=True)
class Architecture:
    """The sizes of a Particle Transformer (arXiv:2202.03772)."""

    family: str
    """`sophon` scales each jet to one pT. `part` doesn't, and has an activation after the last pair layer."""
    feature_count: int
    embedding_sizes: tuple[int, ...]
    """The sizes of the layers that embed a particle. The last is that of all blocks, and of the jet's embedding."""
    pair_sizes: tuple[int, ...]
    """The sizes of the layers that embed a pair. The last is the number of attention heads."""
    hidden_size: int
    block_count: int
    class_block_count: int


@dataclass(frozen=True)
class PretrainedModel:
    architecture: Architecture
    layer_weights: LayerWeights


def is_hub_name(name: str) -> bool:
    """Return whether `name` is a Hugging Face model, as `owner/model` or `hf://owner/model/file`, and not a path."""
    has_model_form = HUB_MODEL_PATTERN.fullmatch(name) is not None and not name.lower().endswith(WEIGHT_SUFFIXES)
    return has_model_form or name.startswith(HUB_PREFIX)


@cache
def _download_weights(name: str) -> Path:
    """Return the weights of a Hugging Face model in the hub's local cache. A PyTorch file is preferred to ONNX."""
    from huggingface_hub import snapshot_download

    path_parts = name.removeprefix(HUB_PREFIX).split("/")
    repository = "/".join(path_parts[:2])
    file_name = "/".join(path_parts[2:])
    patterns = [file_name] if file_name else [f"*{suffix}" for suffix in WEIGHT_SUFFIXES]
    try:
        directory = Path(snapshot_download(repository, allow_patterns=patterns))
    except Exception as error:  # the hub's and its HTTP client's errors have no common base
        raise UserError(f"can't download {name} from Hugging Face: {format_error_line(error)}") from None
    if file_name:
        return directory / file_name
    for pattern in patterns:
        paths = sorted(directory.rglob(pattern))
        if len(paths) > 1:
            example = f"{HUB_PREFIX}{repository}/{paths[0].relative_to(directory)}"
            raise UserError(f"{repository} has {len(paths)} files of weights: name one, such as {example}")
        if paths:
            return paths[0]
    raise UserError(f"{repository} on Hugging Face has no file that ends in {', '.join(WEIGHT_SUFFIXES)}")


def locate_weights(name: str) -> Path:
    """Return the local file for a value of `pretrained`, after downloading it if necessary."""
    return _download_weights(name) if is_hub_name(name) else Path(name)


class _WeightConverter:
    """Converts weaver's weights. It removes each one that it uses, so that those of another architecture remain."""

    def __init__(self, state_dict: StateDict) -> None:
        self.remaining = dict(state_dict)

    def count_layers(self, name_template: str, step: int = 1, first_index: int = 0) -> int:
        """Return the number of consecutive indices for which `name_template` names a weight."""
        count = 0
        while name_template.format(first_index + step * count) in self.remaining:
            count += 1
        return count

    def pop_affine(self, name: str) -> list[np.ndarray]:
        return [self.remaining.pop(f"{name}.weight"), self.remaining.pop(f"{name}.bias")]

    def pop_dense(self, name: str) -> list[np.ndarray]:
        """Return the kernel and the bias of a linear layer, or of a convolution of width 1."""
        weight, bias = self.pop_affine(name)
        return [weight.reshape(len(bias), -1).T, bias]

    def pop_batch_norm(self, name: str) -> list[np.ndarray]:
        """Return the scale and the offset that a batch normalisation applies in inference."""
        weight, bias = self.pop_affine(name)
        scale = weight / np.sqrt(self.remaining.pop(f"{name}.running_var") + NORM_EPSILON)
        return [scale, bias - scale * self.remaining.pop(f"{name}.running_mean")]

    def iter_particle_layers(self) -> Iterator[tuple[str, list[np.ndarray]]]:
        yield "particle_scaling", self.pop_batch_norm("embed.input_bn")
        for index in range(self.count_layers("embed.embed.{}.weight", step=3)):
            yield f"particle_norm{index}", self.pop_affine(f"embed.embed.{3 * index}")
            yield f"particle_dense{index}", self.pop_dense(f"embed.embed.{3 * index + 1}")

    def iter_pair_layers(self) -> Iterator[tuple[str, list[np.ndarray]]]:
        """Yield the pair layers, each with the batch normalisation after it folded in, as in an ONNX export."""
        yield "pair_scaling", self.pop_batch_norm("pair_embed.embed.0")
        for index in range(self.count_layers("pair_embed.embed.{}.weight", step=3, first_index=1)):
            kernel, bias = self.pop_dense(f"pair_embed.embed.{3 * index + 1}")
            norm_name = f"pair_embed.embed.{3 * index + 2}"
            if f"{norm_name}.weight" in self.remaining:
                scale, offset = self.pop_batch_norm(norm_name)
                kernel = kernel * scale
                bias = bias * scale + offset
            yield f"pair_dense{index}", [kernel, bias]

    def iter_block_layers(self, source: str, target: str) -> Iterator[tuple[str, list[np.ndarray]]]:
        """Yield the layers of weaver's block `source` as those of our block `target`."""
        is_legacy = f"{source}.attn.in_proj_weight" in self.remaining
        projection_name = f"{source}.attn.in_proj{'_' if is_legacy else '.'}"
        kernels = np.split(self.remaining.pop(f"{projection_name}weight").T, 3, axis=1)
        biases = np.split(self.remaining.pop(f"{projection_name}bias"), 3)
        for name, kernel, bias in zip(("query", "key", "value"), kernels, biases, strict=True):
            yield f"{target}_{name}", [kernel, bias]

        # The scale of each head is folded into the output layer. Before version 0.5, weaver also interleaved the heads.
        head_scales = self.remaining.pop(f"{source}.c_attn").reshape(-1, 1)
        output_weights = []
        for values in self.pop_dense(f"{source}.attn.out_proj"):
            by_head = values.reshape(*values.shape[:-1], len(head_scales), -1) * head_scales
            output_weights.append((by_head.swapaxes(-1, -2) if is_legacy else by_head).reshape(values.shape))
        yield f"{target}_output", output_weights

        for name in "pre_attn_norm", "post_attn_norm", "pre_fc_norm", "post_fc_norm":
            yield f"{target}_{name}", self.pop_affine(f"{source}.{name}")
        for name in "fc1", "fc2":
            yield f"{target}_{name}", self.pop_dense(f"{source}.{name}")
        yield f"{target}_residual", [self.remaining.pop(f"{source}.w_resid")]


def _infer_family(state_dict: StateDict) -> str:
    """Return the family of a public model, from the number of classes in its last layer."""
    classifier_biases = sorted(name for name in state_dict if re.fullmatch(r"fc\.\d+\.bias", name))
    class_count = len(state_dict[classifier_biases[-1]]) if classifier_biases else 0
    if class_count not in FAMILIES_BY_CLASS_COUNT:
        raise UserError(f"a model of {class_count} classes needs training.transformer.family, as sophon or part")
    return FAMILIES_BY_CLASS_COUNT[class_count]


def _list_output_sizes(layer_weights: LayerWeights, prefix: str) -> tuple[int, ...]:
    return tuple(len(weights[1]) for name, weights in layer_weights.items() if name.startswith(prefix))


def convert_state_dict(state_dict: StateDict, family: str | None) -> PretrainedModel:
    """Return the model of weaver's `state_dict`, without its classifier. Raise `KeyError` for a missing weight."""
    converter = _WeightConverter(state_dict)
    layer_weights = {"class_token": [converter.remaining.pop("cls_token")], "final_norm": converter.pop_affine("norm")}
    layer_weights.update(converter.iter_particle_layers())
    layer_weights.update(converter.iter_pair_layers())
    block_count = converter.count_layers("blocks.{}.fc1.bias")
    class_block_count = converter.count_layers("cls_blocks.{}.fc1.bias")
    for index in range(block_count):
        layer_weights.update(converter.iter_block_layers(f"blocks.{index}", f"block{index}"))
    for index in range(class_block_count):
        layer_weights.update(converter.iter_block_layers(f"cls_blocks.{index}", f"class_block{index}"))

    for name in converter.remaining:
        if not name.startswith("fc.") and not name.endswith(".num_batches_tracked"):
            raise UserError(f"its weight {name} belongs to an architecture other than ParT's and Sophon's")
    for name, weights in layer_weights.items():
        if not all(np.isfinite(values).all() for values in weights):
            raise UserError(f"the weights of its layer {name} are not finite")
    architecture = Architecture(
        family=family or _infer_family(state_dict),
        feature_count=len(layer_weights["particle_scaling"][0]),
        embedding_sizes=_list_output_sizes(layer_weights, "particle_dense"),
        pair_sizes=_list_output_sizes(layer_weights, "pair_dense"),
        hidden_size=len(state_dict["cls_blocks.0.fc1.bias"]),
        block_count=block_count,
        class_block_count=class_block_count,
    )
    if architecture.feature_count not in FEATURE_COUNTS:
        raise UserError(f"it takes {architecture.feature_count} features, and JetClass's sets have {FEATURE_COUNTS}")
    pair_feature_count = len(layer_weights["pair_scaling"][0])
    if pair_feature_count != 4:
        raise UserError(f"it takes {pair_feature_count} pair features, and not ParT's 4")
    return PretrainedModel(architecture, layer_weights)


def load_pretrained(settings: TransformerSettings) -> PretrainedModel:
    """Return the model that `settings.pretrained` names. It does not load Keras."""
    try:
        path = locate_weights(str(settings.pretrained))
        return convert_state_dict(read_state_dict(path), settings.family)
    except UserError as error:
        raise UserError(f"{SETTING_NAME}: {error}") from None
    except (KeyError, ValueError, TypeError) as error:
        cause = f"it lacks the weight {error}" if isinstance(error, KeyError) else format_error_line(error)
        raise UserError(
            f"{SETTING_NAME}: {settings.pretrained} is no Particle Transformer of weaver: {cause}"
        ) from None
