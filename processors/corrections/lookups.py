"""Values from correctionlib files."""

import json
import zlib
from collections.abc import Callable, Sequence
from enum import StrEnum
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import model_validator
from pydantic_core import from_json, to_json

from higgsjet.errors import UserError, convert_read_errors, format_error_line
from higgsjet.processors.corrections.uncertainty_tables import build_uncertainty_table
from higgsjet.settings import Settings, describe_unknown_name

NOMINAL, UP, DOWN = range(3)
DEFAULT_SOURCES = {"JetPt": "pt", "JetEta": "eta", "JetPhi": "phi", "JetA": "area", "run": "run"}
"""The values of the inputs of CMS's jet corrections, unless a config gives others."""

Getter = Callable[[str], np.ndarray]
"""Returns a column by name, with one number for each row."""


def is_number(source: str) -> bool:
    try:
        return bool(np.isfinite(float(source)))
    except ValueError:
        return False


class Clamp(StrEnum):
    """The tables of a correction that give their nearest bin outside their bins."""

    NONE = "none"
    CONSTANTS = "constants"
    """Those that would give a constant. In CMS's jet tables, that is a placeholder such as 1 or −999."""
    ERRORS = "errors"
    """Those that would raise an error."""


def _clamp_flows(node: Any, clamp: Clamp) -> Any:
    """Return a JSON node in which the tables that `clamp` names have the flow "clamp"."""
    if isinstance(node, list):
        return [_clamp_flows(entry, clamp) for entry in node] if node and isinstance(node[0], dict) else node
    if not isinstance(node, dict):
        return node
    node = {key: _clamp_flows(value, clamp) for key, value in node.items()}
    flow = node.get("flow")
    is_replaced = flow == "error" if clamp == Clamp.ERRORS else isinstance(flow, int | float)
    return node | {"flow": "clamp"} if is_replaced else node


class CorrectionFile:
    """The corrections of one file. correctionlib parses only those that are used, since CMS's files hold hundreds."""

    def __init__(self, path: str) -> None:
        from correctionlib.highlevel import open_auto

        self.path = path
        try:
            content = from_json(open_auto(path))
            self.header = {"schema_version": content["schema_version"]}
            self.texts = {entry["name"]: to_json(entry) for entry in content["corrections"]}
            """The JSON of each simple correction, which takes a tenth of the memory of its Python objects."""
            self.compounds = {entry["name"]: entry for entry in content.get("compound_corrections") or ()}
            entries = [*content["corrections"], *self.compounds.values()]
            self.input_types = {
                entry["name"]: {variable["name"]: variable["type"] for variable in entry["inputs"]} for entry in entries
            }
        except (ValueError, EOFError, TypeError, KeyError, zlib.error) as error:
            raise UserError(f"{path} is not a correctionlib file: {format_error_line(error)}") from None
        self.load_function = cache(self._load_function)

    def get_input_types(self, name: str) -> dict[str, str]:
        """Return the type of each input of the correction `name`, in their order."""
        if name not in self.input_types:
            raise UserError(f"{self.path}: {describe_unknown_name('correction', name, self.input_types)}")
        return self.input_types[name]

    def _load_function(self, name: str, clamp: Clamp) -> Callable[..., Any]:
        """Return the function that evaluates `name`."""
        from correctionlib.highlevel import CorrectionSet

        compounds = [] if name in self.texts else [self.compounds[name]]
        names = compounds[0]["stack"] if compounds else [name]
        corrections = [from_json(self.texts[key]) for key in dict.fromkeys(names) if key in self.texts]
        if clamp != Clamp.NONE:
            corrections = _clamp_flows(corrections, clamp)
        content = self.header | {"corrections": corrections, "compound_corrections": compounds}
        try:
            correction_set = CorrectionSet.from_string(json.dumps(content))
        except (RuntimeError, ValueError) as error:
            raise UserError(f"{self.path} is not a correctionlib file: {error}") from None
        table = None if compounds else build_uncertainty_table(corrections[0])
        return table or (correction_set.compound if compounds else correction_set)[name].evaluate


@lru_cache(maxsize=64)
def _load_version(path: str, _modification_times: tuple[int, int]) -> CorrectionFile:
    return CorrectionFile(path)


def load_correction_file(path: str) -> CorrectionFile:
    """Return the file at `path` as it now is."""
    with convert_read_errors(path):
        status = Path(path).stat()
        return _load_version(path, (status.st_mtime_ns, status.st_ctime_ns))


class CorrectionReference(Settings):
    """One correction in a correctionlib file."""

    file: str
    """A file in correctionlib's format, relative to the config."""
    name: str
    """The name of a correction in it, or of a compound one."""

    def get_input_types(self) -> dict[str, str]:
        """Return "string", "int" or "real" for each of the correction's inputs, in their order."""
        return load_correction_file(self.file).get_input_types(self.name)

    def evaluate_inputs(self, arguments: Sequence[np.ndarray | str], clamp: Clamp = Clamp.NONE) -> Any:
        """Return the correction at `arguments`, which are in the order of its inputs."""
        file = load_correction_file(self.file)
        typed_arguments = [
            argument if isinstance(argument, str) else np.asarray(argument, int if input_type == "int" else float)
            for argument, input_type in zip(arguments, file.get_input_types(self.name).values(), strict=True)
        ]
        evaluate = file.load_function(self.name, clamp)
        try:
            return evaluate(*typed_arguments)
        except (RuntimeError, ValueError, IndexError) as error:
            raise UserError(f"the correction {self.name} fails: {error}") from None


class Argument(NamedTuple):
    source: str
    """The text itself, or the expression that gives the number."""
    is_text: bool


class Lookup(CorrectionReference):
    """A correction with the values of its inputs."""

    inputs: dict[str, str | tuple[str, str, str]] = {}
    """The value of each of the correction's inputs: an expression for a number, and the text for text. A list is
    [nominal, up, down]."""

    @model_validator(mode="after")
    def _reject_jet_rho_as_density(self) -> Self:
        if self.inputs.get("Rho") == "rho":
            raise ValueError("Rho is the pileup density, such as Rho_fixedGridRhoFastjetAll, and not the jet's rho")
        return self

    def find_pileup_correction(self) -> Self | None:
        """Return the first level of this compound jet energy correction, by CMS's naming, or None if it has none."""
        name = self.name.replace("L1L2L3Res", "L1FastJet")
        file = load_correction_file(self.file)
        if name == self.name or name not in file.texts:
            return None
        input_names = file.get_input_types(name)
        inputs = {key: source for key, source in self.inputs.items() if key in input_names}
        return self.model_copy(update={"name": name, "inputs": inputs})

    @property
    def varies(self) -> bool:
        return any(isinstance(source, tuple) for source in self.inputs.values())

    def list_arguments(self, direction: int = NOMINAL) -> list[Argument]:
        """Return the value of each of the correction's inputs in `direction`."""
        input_types = self.get_input_types()
        for name in self.inputs:
            if name not in input_types:
                raise UserError(f"{self.name}: {describe_unknown_name('input', name, input_types)}")
        sources = DEFAULT_SOURCES | self.inputs
        arguments = []
        for name, input_type in input_types.items():
            if name not in sources:
                raise UserError(f"{self.name} takes {name}: give it under inputs")
            source = sources[name]
            arguments.append(
                Argument(source[direction] if isinstance(source, tuple) else source, input_type == "string")
            )
        return arguments

    def list_input_columns(self) -> list[str]:
        """Return the expressions that it needs in any direction."""
        directions = (NOMINAL, UP, DOWN) if self.varies else (NOMINAL,)
        arguments = (argument for direction in directions for argument in self.list_arguments(direction))
        return list(dict.fromkeys(source for source, is_text in arguments if not (is_text or is_number(source))))

    def __call__(self, get_column: Getter, direction: int = NOMINAL, clamp: Clamp = Clamp.NONE) -> np.ndarray:
        """Return a value for each row of the table that `get_column` reads."""
        row_count = len(get_column("pt"))
        if not row_count:
            return np.zeros(0)
        arguments: list[np.ndarray | str] = []
        for source, is_text in self.list_arguments(direction):
            if is_text:
                arguments.append(source)
                continue
            values = np.full(row_count, float(source)) if is_number(source) else get_column(source)
            if np.isnan(values).any():
                raise UserError(f"the correction {self.name} needs {source}, which some events lack")
            arguments.append(values)
        return np.broadcast_to(self.evaluate_inputs(arguments, clamp), row_count)
