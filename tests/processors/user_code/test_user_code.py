"""The fingerprints, file dependencies and pickles of users' functions. The functions here take plain numbers."""

import importlib
import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import awkward as ak
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from higgsjet.errors import UserError
from higgsjet.processors.columns.user_functions import call_user_function, load_functions
from higgsjet.processors.user_code import are_files_unchanged, compute_fingerprint, get_file_dependencies
from higgsjet.processors.user_code.callables import RegisteredFunction

HEADER = """from __future__ import annotations
import collections, dataclasses, enum, functools, json, pickle, sys, threading
from pathlib import Path
import numpy as np
HERE = Path(__file__).parent
"""
# Each program has definitions, an expression and other files. The expression's value is the number in place of @@.
PROGRAMS = {
    "class attribute": ("class A:\n    x = @@\nclass B(A):\n    pass", "B.x", {}),
    "property": ("class A:\n    @property\n    def x(self):\n        return @@\n_a = A()", "_a.x", {}),
    "static method": ("class A:\n    @staticmethod\n    def get():\n        return @@", "A.get()", {}),
    "dataclass": ("@dataclasses.dataclass(frozen=True)\nclass A:\n    x: int = @@", "A().x", {}),
    "enum": ("class A(enum.Enum):\n    X = @@\n    Y = 1", "A.X.value", {}),
    "named tuple": ("_a = collections.namedtuple('A', 'x')(@@)", "_a.x", {}),
    "set": ("_names = {'a', 'b', 'c', 'n@@'}", "int(max(_names)[1:])", {}),
    "array": ("_table = np.full(5000, @@)", "_table[2500]", {}),
    "cached function": ("@functools.cache\ndef _get():\n    return @@", "_get()", {}),
    "partial": ("_get = functools.partial(max, 0, @@)", "_get()", {}),
    "dispatch": ("_get = functools.singledispatch(abs)\n_get.register(str, lambda x: @@)", "_get('')", {}),
    "globals": ("LIMIT_A = @@", "globals()['LIMIT_' + 'A']", {}),
    "own pickle": ("class A:\n    x = @@", "pickle.loads(pickle.dumps(A())).x", {}),
    "unpicklable global": ("_state = threading.local()\n_state.x = @@", "_state.x", {}),
    "library state": ("import awkward as ak\nak.behavior['user limit'] = @@", "ak.behavior.get('user limit')", {}),
    "module": ("import limits", "limits.X", {"limits.py": "X = @@"}),
    "package": (
        "from kit.a import X",
        "X",
        {"kit/__init__.py": "", "kit/a.py": "from .b import X", "kit/b.py": "X=@@"},
    ),
    "namespace package": ("import kit.a", "kit.a.X", {"kit/a.py": "X = @@"}),
    "late import": (
        "def _get():\n    import outer\n    return outer.X",
        "_get()",
        {"outer.py": "from inner import X", "inner.py": "X = @@"},
    ),
    "file at import": ("X = json.loads((HERE / 'x.json').read_text())", "X", {"x.json": "@@"}),
    "file at call": ("", "json.loads((HERE / 'x.json').read_text())", {"x.json": "@@"}),
}


def write_program(directory, definitions, expression, other_files, value):
    files = {"columns.py": f"{HEADER}{definitions}\ndef column(events, jet):\n    return {expression}\n"} | other_files
    for name, text in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text.replace("@@", str(value)))
        os.utime(path, (1e9, 1e9))  # with the same size and time, a .pyc file would stay valid
    return str(directory / "columns.py")


def run_worker(code, payload):
    result = subprocess.run([sys.executable, "-c", code], input=pickle.dumps(payload), capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    return json.loads(result.stdout)


@pytest.mark.parametrize("name", PROGRAMS)
def test_edit_changes_result_and_invalidates_cache(tmp_path, name):
    source = write_program(tmp_path, *PROGRAMS[name], 500)
    original = load_functions(source)["column"]
    fingerprint = compute_fingerprint(original)
    assert original(None, None) == 500
    dependencies = get_file_dependencies(original)
    assert compute_fingerprint(load_functions(source)["column"]) == fingerprint
    assert are_files_unchanged(dependencies)

    write_program(tmp_path, *PROGRAMS[name], 700)
    edited = load_functions(source)["column"]
    assert compute_fingerprint(edited) != fingerprint or not are_files_unchanged(dependencies)
    assert edited(None, None) == 700


def test_other_process_has_same_fingerprints_and_needs_no_files(tmp_path):
    numba_program = ("import numba\n@numba.njit\ndef _get():\n    return @@", "_get()", {})
    programs = [*PROGRAMS.values(), numba_program]
    sources = [write_program(tmp_path / str(index), *program, 500) for index, program in enumerate(programs)]
    functions = [load_functions(source)["column"] for source in sources]
    pickles = [pickle.dumps(function) for function in functions]
    code = """
import json, pickle, shutil, sys
from higgsjet.processors.columns.user_functions import load_functions
from higgsjet.processors.user_code import compute_fingerprint, get_file_dependencies
directory, sources, pickles = pickle.load(sys.stdin.buffer)
fingerprints = [compute_fingerprint(load_functions(source)["column"]) for source in sources]
shutil.rmtree(directory)
functions = [pickle.loads(content) for content in pickles]
values = [int(function(None, None)) for function in functions]
print(json.dumps([fingerprints, values, [path for x in functions for path in get_file_dependencies(x)]]))
"""
    fingerprints, values, paths = run_worker(code, (tmp_path, sources, pickles))
    assert fingerprints == [compute_fingerprint(function) for function in functions]
    assert values == [500] * len(programs)
    assert paths == [str(tmp_path / str(list(PROGRAMS).index("file at call")) / "x.json")]


@pytest.mark.parametrize("decorator", ["njit(cache=True)", "njit('i8(i8)')", "vectorize"])
def test_numba_function_follows_edit_of_other_module(tmp_path, decorator):
    definitions = f"import numba\nfrom limits import X\n@numba.{decorator}\ndef _add(x):\n    return x + X"
    fingerprints = set()
    for value in 500, 700:
        function = load_functions(write_program(tmp_path, definitions, "_add(1)", {"limits.py": "X = @@"}, value))
        fingerprints.add(compute_fingerprint(function["column"]))
        assert function["column"](None, None) == value + 1
        assert not get_file_dependencies(function["column"])
    assert len(fingerprints) == 2


def test_unrelated_function_and_comment_keep_fingerprint(tmp_path):
    definitions, expression, _ = PROGRAMS["dataclass"]
    before = compute_fingerprint(load_functions(write_program(tmp_path, definitions, expression, {}, 5))["column"])
    extended = f"# A comment.\nY = 2\ndef other(events, jet):\n    return Y\n{definitions}"
    assert compute_fingerprint(load_functions(write_program(tmp_path, extended, expression, {}, 5))["column"]) == before


def test_file_that_c_library_opens_is_dependency(tmp_path):
    definitions = "import pyarrow.parquet as pq\n@functools.cache\ndef _load(era):\n"
    definitions += "    return pq.ParquetFile(f'{HERE}/table{era}.parquet').read()['x'][0].as_py()"
    source = write_program(tmp_path, definitions, "_load(2018)", {}, 0)
    for value in 500, 700:
        pq.write_table(pa.table({"x": [value]}), tmp_path / "table2018.parquet")
        function = load_functions(source)["column"]
        assert function(None, None) == value
        assert list(get_file_dependencies(function)) == [str(tmp_path / "table2018.parquet")]


@pytest.mark.parametrize("argument, name", [("model1.h5", "model1.h5"), ("model1", "model1/saved_model.pb")])
def test_path_passed_as_variadic_argument_is_dependency(tmp_path, argument, name):
    expression = f"textwrap.fill('', initial_indent=f'{{HERE}}/{argument}')"
    function = load_functions(write_program(tmp_path, "import textwrap", expression, {name: ""}, 0))["column"]
    function(None, None)
    assert list(get_file_dependencies(function)) == [str(tmp_path / name)]


@pytest.mark.parametrize("expression", ["(HERE / 'd/x.txt').exists()", "len(list(HERE.glob('d/*.txt')))"])
def test_new_file_invalidates_function_that_looked_for_it(tmp_path, expression):
    function = load_functions(write_program(tmp_path, "", expression, {"d/other": ""}, 0))["column"]
    assert not function(None, None)
    assert are_files_unchanged(get_file_dependencies(function))
    (tmp_path / "d/x.txt").touch()
    assert not are_files_unchanged(get_file_dependencies(function))


def test_written_file_is_no_dependency(tmp_path):
    function = load_functions(write_program(tmp_path, "", "(HERE / 'a.log').write_text('x')", {"a.log": ""}, 0))
    for _ in range(2):
        function["column"](None, None)
        assert not get_file_dependencies(function["column"])


def test_worker_uses_source_as_it_was_at_start(tmp_path):
    program = ("import limits", "limits.X + int((HERE / ('x' + str(1))).read_text())", {"limits.py": "X=@@", "x1": "1"})
    content = pickle.dumps(load_functions(write_program(tmp_path, *program, 500))["column"])
    write_program(tmp_path, *program, 700)
    assert pickle.loads(content)(None, None) == 501


def test_worker_uses_callers_value_of_environment_variable(tmp_path, monkeypatch):
    definitions = "import os\nX = int(os.environ.get('USER_LIMIT', 0))\n_state = threading.local()"
    monkeypatch.setenv("USER_LIMIT", "500")
    picklable = pickle.dumps(load_functions(write_program(tmp_path / "a", definitions, "X", {}, 0))["column"])
    unpicklable = pickle.dumps(load_functions(write_program(tmp_path / "b", definitions, "X, _state", {}, 0))["column"])
    monkeypatch.delenv("USER_LIMIT")
    assert pickle.loads(picklable)(None, None) == 500
    with pytest.raises(UserError, match="other values than in the calling process"):
        pickle.loads(unpicklable)(None, None)


def test_worker_without_file_at_absolute_path_uses_callers_values(tmp_path):
    program = (f"X = int(Path('{tmp_path}/d/x.txt').read_text())", "X", {"x.txt": "@@"})
    content = pickle.dumps(load_functions(write_program(tmp_path / "d", *program, 500))["column"])
    shutil.rmtree(tmp_path / "d")
    assert pickle.loads(content)(None, None) == 500


@pytest.fixture
def imported_module(tmp_path, monkeypatch):
    """The module `user_limits`, imported as a notebook would import it."""
    write_program(tmp_path, "import user_limits", "user_limits.X", {"user_limits.py": "X = @@"}, 500)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("user_limits")
    del sys.modules["user_limits"]


def test_stale_module_of_process_is_neither_used_nor_replaced(tmp_path, imported_module):
    (tmp_path / "user_limits.py").write_text("X = 700")
    function = load_functions(str(tmp_path / "columns.py"))["column"]
    compute_fingerprint(function)
    assert function(None, None) == 700
    assert sys.modules["user_limits"] is imported_module


def test_constant_assigned_by_script_is_refused(tmp_path, imported_module):
    imported_module.X = 600
    with pytest.raises(UserError, match=r"user_limits\.X is 600 in this process and 500 in"):
        compute_fingerprint(load_functions(str(tmp_path / "columns.py"))["column"])


def test_registered_function_follows_memory_and_clears_its_caches(tmp_path, imported_module):
    namespace = {"limits": imported_module, "path": tmp_path / "x.txt", "__name__": "__main__"}
    exec("import functools\n@functools.cache\ndef read():\n    return int(path.read_text())", namespace)
    function = RegisteredFunction(eval("lambda: limits.X + read()", namespace))
    fingerprints = []
    for limit, offset in (500, 1), (500, 2), (700, 2):
        imported_module.X = limit
        Path(tmp_path, "x.txt").write_text(str(offset))
        fingerprints.append(compute_fingerprint(function))
        for copy in function, pickle.loads(pickle.dumps(function)):
            assert copy() == limit + offset
            assert list(get_file_dependencies(copy)) == [str(tmp_path / "x.txt")]
    assert fingerprints[0] == fingerprints[1] != fingerprints[2]


def test_registered_function_that_cannot_be_pickled_fails_in_one_line():
    generator = (x for x in range(3))
    transferred = pickle.loads(pickle.dumps(RegisteredFunction(lambda jets: next(generator))))
    with pytest.raises(UserError, match=r"the cut c fails: it can't be sent to a worker \(.*generator"):
        call_user_function("the cut c", transferred, ak.Array([1]))


def test_decorated_callables_are_columns(tmp_path):
    definitions = """
def _scale(events, jet, factor):
    return factor
doubled = functools.partial(_scale, factor=2)
class Threshold:
    def __call__(self, events, jet):
        return 3
instance = Threshold()
@functools.cache
def cached(events, jet):
    return 4
@functools.cache
def load_table():
    return 5
from numpy import hypot
from typing import NamedTuple"""
    functions = load_functions(write_program(tmp_path, definitions, "1", {}, 0))
    values = {name: function(None, None) for name, function in functions.items()}
    assert values == {"column": 1, "doubled": 2, "instance": 3, "cached": 4}


def test_exit_is_reported_with_its_line(tmp_path):
    with pytest.raises(UserError, match=r"columns\.py, line 6: SystemExit: 3"):
        load_functions(write_program(tmp_path, "sys.exit(3)", "1", {}, 0))
    function = load_functions(write_program(tmp_path, "", "sys.exit(0)", {}, 0))["column"]
    with pytest.raises(UserError, match=r"the column c fails in .*columns\.py, line 8: SystemExit: 0"):
        call_user_function("the column c", function, ak.Array([1]), ak.Array([1]))
