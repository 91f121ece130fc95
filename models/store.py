"""Saved networks: a Keras archive that also holds a model card, and an ONNX copy for scoring."""

import json
import zlib
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal
from zipfile import BadZipFile, ZipFile

import numpy as np
from pydantic import BaseModel

from higgsjet.analysis.selections.cuts import CutSettings
from higgsjet.analysis.selections.kinds import Selection
from higgsjet.errors import UserError, convert_read_errors
from higgsjet.files import check_format, write_atomically
from higgsjet.models.export import CARD_NAME, convert_to_onnx
from higgsjet.models.named_features import FeatureSpec
from higgsjet.models.onnx_graph import MAX_CACHED_MODELS
from higgsjet.models.runtime import OnnxSession, is_onnx, load_session
from higgsjet.models.settings import Fold
from higgsjet.results import History
from higgsjet.settings import Range

MODEL_FORMAT = 1
BATCH_SIZE = 64
"""The number of candidates that are made dense and scored at once."""
ONNX_MEMBER = "network.onnx"
"""The name of the ONNX copy in a Keras archive."""
HEAD_MEMBER = "head.onnx"
"""The name of a frozen transformer's head in its archive. It scores a run's stored embeddings."""
CPU_TOLERANCES = {"rtol": 1e-3, "atol": 1e-4}
GPU_TOLERANCES = {"rtol": 2e-2, "atol": 1e-2}
"""The allowed difference between ONNX and Keras. A GPU multiplies float32 matrices with 10 bits of mantissa."""


class CardDefinitions(BaseModel):
    """The entries of a config that a model's candidates, cuts and blinding use, in one era."""

    objects: dict[str, dict[str, Any]] = {}
    candidates: dict[str, str] = {}
    columns: dict[str, str] = {}
    min_pt: float = 0
    """The pT threshold, in GeV, that all regions imply on the first of `candidates`."""
    functions: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    """The names of the lookups and external networks that they use. A card does not carry those files."""


class ModelCard(BaseModel):
    """The metadata of a trained network: its inputs, the selection and blinding of its run, and its training."""

    format: int = MODEL_FORMAT
    tagger: str
    images: tuple[str, ...]
    """The names of its inputs, which may be images or sets."""
    features: FeatureSpec | None = None
    """The named features that it takes, which are computed from `images`."""
    classes: tuple[str, ...] = ()
    """The classes whose probabilities follow the score in its output."""
    selection: Selection
    cuts: CutSettings = CutSettings()
    """The cuts that all its eras have, or the top-level ones if `era_cuts` differ."""
    era_cuts: dict[str, CutSettings] = {}
    """The cuts of each era that has samples, if its run declared eras."""
    definitions: CardDefinitions = CardDefinitions()
    """Those of the first era. Cards up to version 0.3.0 lack this field."""
    era_definitions: dict[str, CardDefinitions] = {}
    missing_pt: Literal["exact", "smeared"] = "exact"
    """The missing pT that it expects of events with no detector. Cards up to version 0.3.0 lack this field."""
    blinded: Range = (110.0, 138.0)
    """The mass range, in GeV, that its run blinds in data."""
    masses: tuple[str, ...] = ("msd",)
    """The mass columns that `blinded` applies to."""
    functions: tuple[str, ...] = ()
    """The user's columns that the cuts and the blinding need."""
    fold: Fold
    history: History

    def get_cuts(self, era: str | None) -> CutSettings:
        """Return the cuts of `era`, which may be None unless the eras' cuts differ."""
        if era is None:
            has_other_definitions = any(entries != self.definitions for entries in self.era_definitions.values())
            if has_other_definitions or any(cuts != self.cuts for cuts in self.era_cuts.values()):
                raise UserError(f"the model's eras have different cuts: set --era to one of {', '.join(self.era_cuts)}")
            return self.cuts
        if era not in self.era_cuts:
            raise UserError(f"--era {era} is not among the model's eras: {', '.join(self.era_cuts) or 'it has none'}")
        return self.era_cuts[era]


class KerasSession:
    """Gives a Keras model the interface of an `OnnxSession`."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.input_shapes = {name: tuple(tensor.shape) for name, tensor in model.input.items()}

    def __call__(self, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the output, with a row for each event. `inputs` must hold at least one."""
        row_count = len(next(iter(inputs.values())))
        # A short batch is padded with repeated rows, since TensorFlow keeps buffers for every shape that it has seen.
        rows = np.arange(max(row_count, BATCH_SIZE)) % row_count
        return self.model.predict_on_batch({name: values[rows] for name, values in inputs.items()})[:row_count]


def _convert_to_verified_onnx(model: Any, card: ModelCard, path: Path) -> bytes | None:
    """Return `model` as ONNX, or None if it can't be converted or then differs from Keras, as a user's model may."""
    from higgsjet.models.backend import find_gpu

    tolerances: dict[str, Any] = GPU_TOLERANCES if find_gpu() else CPU_TOLERANCES
    rng = np.random.default_rng(0)
    keras_session = KerasSession(model)
    random_inputs = {
        name: rng.random((BATCH_SIZE, *shape[1:]), np.float32) for name, shape in keras_session.input_shapes.items()
    }
    with suppress(Exception):  # the converter raises many types
        content = convert_to_onnx(model, card.model_dump_json())
        onnx_outputs = OnnxSession(path, content)(random_inputs)
        if np.allclose(onnx_outputs, keras_session(random_inputs), **tolerances):
            return content
    return None


def save_model(model: Any, card: ModelCard, path: Path, head: Any = None) -> None:
    """Write a Keras archive that also holds `card` and, if the conversion succeeds, the model as ONNX.

    `head` is the part of the model that takes a stored embedding.
    """
    with write_atomically(path) as temporary_path:
        model.save(temporary_path)
        with ZipFile(temporary_path, "a") as archive:
            archive.writestr(CARD_NAME, card.model_dump_json(indent=1))
            onnx_content = _convert_to_verified_onnx(model, card, path)
            if onnx_content:
                archive.writestr(ONNX_MEMBER, onnx_content)
            if head is not None:
                archive.writestr(HEAD_MEMBER, convert_to_onnx(head, card.model_dump_json()))


def _read_archived_card(path: Path) -> bytes:
    """Return the card's JSON from a Keras archive, after verifying the checksums of all its members."""
    with ZipFile(path) as archive:
        damaged_member = archive.testzip()
        if damaged_member:
            raise BadZipFile(damaged_member)
        return archive.read(CARD_NAME)


def _read_exported_card(path: Path) -> str:
    metadata = load_session(path).metadata
    if CARD_NAME not in metadata:
        raise UserError(f"{path} is not from higgsjet export, so it has no selection: name it under onnx in a config")
    return metadata[CARD_NAME]


def read_card(path: Path) -> ModelCard:
    """Return the card of a Keras archive, or of an ONNX file from `export`, without loading TensorFlow."""
    try:
        with convert_read_errors(path):
            card = json.loads(_read_exported_card(path) if is_onnx(path) else _read_archived_card(path))
        check_format(path, card["format"], MODEL_FORMAT)
        return ModelCard.model_validate(card)
    except (BadZipFile, KeyError, TypeError, ValueError, zlib.error):
        raise UserError(f"{path} is damaged, or is not a .keras file from a run's models directory") from None


def load_model(path: Path) -> Any:
    """Return the Keras model in an archive. It is cached in the process until the file changes."""
    return _load_cached_model(Path(path).resolve(), Path(path).stat().st_mtime_ns)


@lru_cache(maxsize=MAX_CACHED_MODELS)
def _load_cached_model(path: Path, _modification_time: int) -> Any:
    from higgsjet.models.backend import keras
    from higgsjet.models.networks import layers, particle_transformer  # noqa: F401  # they register the custom layers

    return keras.saving.load_model(path, compile=False, safe_mode=True)


def load_network(path: Path, member: str = ONNX_MEMBER) -> OnnxSession | KerasSession:
    """Return a session that scores with a saved or exported network. Only an archive without ONNX loads TensorFlow."""
    if is_onnx(path):
        return load_session(path)
    return _load_archived_network(path.resolve(), member, path.stat().st_mtime_ns)


@lru_cache(maxsize=MAX_CACHED_MODELS)
def _load_archived_network(path: Path, member: str, _modification_time: int) -> OnnxSession | KerasSession:
    with ZipFile(path) as archive:
        if member in archive.namelist():
            return OnnxSession(path, archive.read(member))
    return KerasSession(load_model(path))
