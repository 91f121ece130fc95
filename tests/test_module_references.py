"""A module that the source names in a string exists, since neither the linters nor an import would notice a rename."""

import re
from importlib.util import find_spec
from pathlib import Path

import higgsjet

MODULE_IN_STRING = re.compile(r'"(higgsjet(?:\.\w+){2,})[:"]')


def test_modules_named_in_strings_exist():
    package_root = Path(higgsjet.__file__).parent
    paths = [*package_root.glob("*.py"), *package_root.glob("*/**/*.py")]
    module_names = {name for path in paths for name in MODULE_IN_STRING.findall(path.read_text(encoding="utf-8"))}
    assert len(module_names) > 5
    assert [name for name in module_names if find_spec(name) is None] == []
