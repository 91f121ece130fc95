"""Imports Keras, without the notices that its backends print, and finds the device that it trains on.

The backend is TensorFlow, unless the environment variable KERAS_BACKEND is jax or torch.
"""

import os
from functools import cache
from typing import NamedTuple

from numpy._core._multiarray_umath import __cpu_features__

from higgsjet.models.backend_choice import BACKEND_VARIABLE, get_backend_name
from higgsjet.output_suppression import STDERR, suppress_output

BACKEND_NAME = get_backend_name()
os.environ[BACKEND_VARIABLE] = BACKEND_NAME
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# TensorFlow then reuses freed memory. Otherwise, page faults take a third of a transformer's training step on a CPU.
os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")

with suppress_output(STDERR):
    import keras

MIN_BFLOAT16_CAPABILITY = 8
"""The major CUDA compute capability from which a GPU has native bfloat16."""


class Gpu(NamedTuple):
    name: str
    capability: int
    """The major CUDA compute capability, or 0 for a GPU of another kind."""


@cache
def find_gpu() -> Gpu | None:
    """Return the GPU that the backend uses, or None. Keras has no function that describes a device."""
    with suppress_output(STDERR):
        if BACKEND_NAME == "jax":
            import jax

            device = jax.devices()[0]
            major_version = str(getattr(device, "compute_capability", "")).partition(".")[0]
            capability = int(major_version) if major_version.isdigit() else 0
            return Gpu(device.device_kind, capability) if device.platform == "gpu" else None
        if BACKEND_NAME == "torch":
            from torch import cuda

            return Gpu(cuda.get_device_name(), cuda.get_device_capability()[0]) if cuda.is_available() else None
        import tensorflow as tf

        devices = tf.config.get_visible_devices("GPU")
        if not devices:
            return None
        details = tf.config.experimental.get_device_details(devices[0])
        return Gpu(details.get("device_name", "GPU"), (details.get("compute_capability") or (0, 0))[0])


def is_tensorflow_on_cpu() -> bool:
    return BACKEND_NAME == "tensorflow" and find_gpu() is None


def choose_dtype_policy(allows_mixed_precision: bool) -> str:
    """Return the name of the fastest Keras dtype policy for the device. Emulated bfloat16 is slower than float32."""
    gpu = find_gpu()
    if not allows_mixed_precision:
        return "float32"
    if gpu:
        return "mixed_bfloat16" if gpu.capability >= MIN_BFLOAT16_CAPABILITY else "mixed_float16"
    return "mixed_bfloat16" if __cpu_features__.get("AVX512BF16") else "float32"


def describe_device(dtype_policy: str) -> str:
    """Return the device, the backend and the precision of a training, for the run's log."""
    gpu = find_gpu()
    return f"on the {f'GPU {gpu.name}' if gpu else 'CPU'}, with {BACKEND_NAME}, in {dtype_policy}"


__all__ = ["BACKEND_NAME", "choose_dtype_policy", "describe_device", "find_gpu", "is_tensorflow_on_cpu", "keras"]
