"""The docstrings of settings, read from the source on demand.

pydantic's `use_attribute_docstrings` parses a class's whole module at each definition, which would add a third of a
second to every command.
"""

import inspect
import re
from functools import cache
from pathlib import Path

from higgsjet.settings import Settings

CLASS_PATTERN = re.compile(r"^class (\w+).*\n((?:[ )].*\n|\n)*)", re.MULTILINE)
DOCUMENTED_FIELD_PATTERN = re.compile(r'^    (\w+): .*\n(?:    [ )\]}].*\n)*    """((?s:.*?))"""', re.MULTILINE)


@cache
def _read_docstrings(path: str) -> dict[tuple[str, str], str]:
    """Return the docstring of each documented field in the source file `path`, by its class's name and its own."""
    return {
        (class_name, key): inspect.cleandoc(docstring)
        for class_name, body in CLASS_PATTERN.findall(Path(path).read_text(encoding="utf-8"))
        for key, docstring in DOCUMENTED_FIELD_PATTERN.findall(body)
    }


def get_field_docstring(settings_class: type[Settings], key: str) -> str:
    """Return the docstring of the field `key` in the class that declares it, or "" if it has none."""
    declaring_class = next(base for base in settings_class.__mro__ if key in inspect.get_annotations(base))
    return _read_docstrings(inspect.getfile(declaring_class)).get((declaring_class.__name__, key), "")
