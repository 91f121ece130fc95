"""The choice of Keras's backend, which can be checked without the slow import of Keras."""

import os
from importlib.util import find_spec

from higgsjet.errors import UserError

BACKEND_VARIABLE = "KERAS_BACKEND"
BACKEND_NAMES = ("tensorflow", "jax", "torch")
"""The backends that can train. The first is the default."""


def get_backend_name() -> str:
    """Return the backend that the environment selects. Raise `UserError` if it is unknown or not installed."""
    name = os.environ.get(BACKEND_VARIABLE) or BACKEND_NAMES[0]
    if name not in BACKEND_NAMES:
        raise UserError(f"{BACKEND_VARIABLE} is {name}: choose from {', '.join(BACKEND_NAMES)}")
    if find_spec(name) is None:
        raise UserError(f"{BACKEND_VARIABLE} is {name}, which is not installed: run pip install {name}")
    return name
