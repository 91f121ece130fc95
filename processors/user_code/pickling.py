"""Pickling a user's functions with their code, for workers that may be unable to import it."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any

import cloudpickle

from higgsjet.processors.user_code.dependencies import is_user_file
from higgsjet.processors.user_code.environment import find_user_modules

CACHED_FUNCTION_TYPE = type(cache(print))


@contextmanager
def pickle_user_modules_by_value() -> Iterator[None]:
    """Make cloudpickle include the code of the user's modules instead of their names."""
    registered_names = cloudpickle.list_registry_pickle_by_value()
    modules = [
        module
        for name, module in find_user_modules().items()
        if name == module.__name__ and name not in registered_names
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _create_cached_function(function: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    return lru_cache(**parameters)(function)


class _FunctionPickler(cloudpickle.Pickler):
    """A pickler that includes the code under `functools.cache`, which is otherwise pickled by name."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is CACHED_FUNCTION_TYPE:
            code = getattr(value.__wrapped__, "__code__", None)
            if code is None or is_user_file(code.co_filename) or value.__module__ == "__main__":
                return _create_cached_function, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def pickle_by_value(value: object) -> bytes:
    """Return a pickle of `value` that can be loaded without any of the user's modules."""
    file = io.BytesIO()
    with pickle_user_modules_by_value():
        _FunctionPickler(file).dump(value)
    return file.getvalue()
