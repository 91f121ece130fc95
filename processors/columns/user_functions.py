"""A user's Python: loading its functions, and calling them so that an exception gives a one-line error."""

from __future__ import annotations

import inspect
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from higgsjet.errors import UnreadableFileError, UserError, format_error_line
from higgsjet.lazy_imports import ak
from higgsjet.processors.columns.names import RESERVED
from higgsjet.processors.user_code.callables import load_source
from higgsjet.processors.user_code.dependencies import is_user_file

Function = Callable[["ak.Array", "ak.Array"], Any]
"""Takes NanoEvents and each event's candidate, and returns a number for each event."""


def describe_failure(error: BaseException, default_file: str = "its code") -> str:
    """Return one line with the innermost line of the user's code in the traceback of `error`, and its message."""
    location = default_file
    message = format_error_line(error)
    if isinstance(error, SyntaxError) and error.filename:
        location = f"{error.filename}, line {error.lineno}"
        message = error.msg
    else:
        for frame in traceback.extract_tb(error.__traceback__):
            if is_user_file(frame.filename) and frame.filename != "<string>" and not frame.filename.endswith(".pyx"):
                location = f"{frame.filename}, line {frame.lineno}"
    return f"{location}: {type(error).__name__}: {message}"


def _is_column(name: str, value: object, module_name: str) -> bool:
    """Return whether a module's global is a function that it defines, or another callable of two arguments."""
    if name.startswith("_") or isinstance(value, type) or not callable(value):
        return False
    if isinstance(value, FunctionType) and (value.__module__ == module_name or value.__code__.co_argcount == 2):
        return value.__module__ == module_name or str(value.__module__) not in sys.stdlib_module_names
    function = value.func if isinstance(value, partial) else value
    with suppress(TypeError, ValueError):  # a callable with no signature
        function = inspect.unwrap(function)
        code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
        if name not in RESERVED and code is not None and is_user_file(code.co_filename):
            parameters = inspect.signature(value).parameters.values()
            positional_parameters = [entry for entry in parameters if entry.kind <= entry.POSITIONAL_OR_KEYWORD]
            return sum(entry.default is entry.empty for entry in positional_parameters) == 2
    return False


def load_functions(source: str) -> dict[str, Function]:
    """Return the columns that a file or module defines, as its files now are."""
    try:
        loaded = load_source(source)
        names = [name for name, value in vars(loaded.module).items() if _is_column(name, value, loaded.module.__name__)]
        return {name: loaded.get_function(name) for name in names}
    except (Exception, SystemExit) as error:
        raise UserError(f"python: {describe_failure(error, source)}") from None


def _is_from_input_file(error: BaseException) -> bool:
    """Return whether uproot raised `error` in reading a branch for NanoEvents, and not a file of the user's code."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    readers = [name for name in modules if name.startswith(("uproot", "coffea.nanoevents", "higgsjet.processors.io"))]
    return any(name.startswith("uproot") for name in readers) and not readers[0].startswith("uproot")


def call_user_function(label: str, function: Callable[..., Any], *rows: ak.Array) -> np.ndarray:
    """Return one value for each of `rows`, with NaN for a missing one. Errors call the function `label`."""
    try:
        values = function(*rows)
        if type(values) is np.ndarray and values.shape == (len(rows[0]),) and values.dtype.kind in "biuf":
            return values
        values = ak.Array(values)
    except MemoryError:
        raise  # it says nothing about the function or the file
    except (Exception, SystemExit) as error:
        if _is_from_input_file(error):
            from higgsjet.processors.io.open_file import describe_read_error

            raise UnreadableFileError("", describe_read_error(error)) from None  # the runner names the file
        if isinstance(error, UserError):
            raise UserError(f"{label} fails: {error}") from None
        raise UserError(f"{label} fails in {describe_failure(error)}") from None
    if len(values) != len(rows[0]) or values.ndim != 1 or values.fields or "string" in str(values.type):
        raise UserError(f"{label} must give one number for each event, and gives {str(values.type)[:80]}")
    if ak.any(ak.is_none(values)):
        values = ak.fill_none(ak.values_astype(values, np.float64), np.nan)
    return np.asarray(ak.to_numpy(values))
