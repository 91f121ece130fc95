"""The data behind the figures that interpret a trained two-stream network."""

from typing import Any

import awkward as ak
import numpy as np

from higgsjet.models.scoring import network_inputs

PHI_AXIS = 2
"""The axis of φ in a batch of event images."""


def get_first_filters(model: Any) -> dict[str, np.ndarray]:
    """Return the kernels of each stream's first convolution, with shape (rows, columns, channels, filters)."""
    return {name: model.get_layer(f"{name}_conv1").get_weights()[0] for name in model.input}


def compute_rotated_scores(model: Any, candidates: ak.Array) -> np.ndarray:
    """Return the scores for a full rotation of the event image in φ, in steps of one pixel.

    The shape is (candidates, pixels + 1), so the last column repeats the first.
    """
    inputs = network_inputs(model, candidates)
    event_images = inputs["event_image"]
    scores = []
    for pixel_shift in range(event_images.shape[PHI_AXIS] + 1):
        rotated_images = np.roll(event_images, pixel_shift, axis=PHI_AXIS)
        scores.append(model.predict_on_batch(inputs | {"event_image": rotated_images}))
    return np.hstack(scores)
