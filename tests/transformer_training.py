"""Fine-tunes a small transformer on toy jets. As a script it runs under any Keras backend."""

import sys
from pathlib import Path

import awkward as ak
import numpy as np
from weaver_checkpoint import build_raw_sets, build_state_dict, write_checkpoint

from higgsjet.models.backend import choose_dtype_policy, describe_device
from higgsjet.models.settings import Fold, TrainingSettings
from higgsjet.models.taggers import TAGGERS
from higgsjet.models.training import train_network

JET_COUNT = 512
FOLD = Fold(0, 4)


def train_on_toy_jets(directory):
    """Return the model and its history. Only the constituents show the class: the signal's are all photons."""
    is_signal = np.random.default_rng(1).random(JET_COUNT) < 0.5
    inputs = build_raw_sets([4] * JET_COUNT) | {"blind_summary": np.ones((JET_COUNT, 1, 2), np.float32)}
    inputs["raw_constituents"][:, :4, 4] = np.where(is_signal, 4, 1)[:, None]
    columns = dict.fromkeys(["weight", "mass", "msd", "true_mass"], np.ones(JET_COUNT))
    columns |= {name: ak.from_regular(values.reshape(JET_COUNT, -1)) for name, values in inputs.items()}
    events = ak.Array(columns | {"identity": np.arange(JET_COUNT, dtype=np.uint64), "is_signal": is_signal})

    def stream_events(columns, fold_mask, rng):
        yield events[fold_mask(events.identity)]

    transformer = {
        "pretrained": write_checkpoint(directory / "model.pt", build_state_dict()),
        "particles": 6,
        "width": 16,
        "epochs": 4,
        "batch_size": 32,
        "learning_rate": 0.02,
        "pretrained_rate_factor": 0.05,
    }
    settings = TrainingSettings(transformer=transformer, bfloat16=False)
    shapes = {name: values.shape[1:] for name, values in inputs.items()}
    return train_network(TAGGERS["transformer"], shapes, stream_events, FOLD, None, settings, seed=1)


if __name__ == "__main__":
    _, history = train_on_toy_jets(Path(sys.argv[1]))
    print(describe_device(choose_dtype_policy(False)))
    print(history.validation_loss[-1])
