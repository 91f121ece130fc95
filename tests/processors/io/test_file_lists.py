"""Directories, globs, text lists and JSON filesets as a sample's `files`."""

import gzip
import json
from pathlib import Path

import pytest

from higgsjet.config import load_config
from higgsjet.errors import UserError
from higgsjet.processors.io.file_lists import expand_file_names

FILE_NAMES = ["a.root", "sub/b #1.root"]
TREES_BY_FILE = dict.fromkeys(FILE_NAMES, "Events")
SPECS_BY_FILE = {name: {"object_path": "Events", "steps": [[0, 5]]} for name in FILE_NAMES}
FILESET_BY_VARIATION = {
    "ttbar": {
        "nominal": {"nevts_total": 5, "files": [{"path": "/a.root", "nevts": 5}]},
        "scaleup": {"files": [{"path": "/b.root", "nevts": 5}]},
    },
    "wjets": {"nominal": {"files": [{"path": "/c.root"}]}},
}
FILESET_BY_YEAR = {
    "2017": {"QCD": {"HT500": ["/a.root"], "HT700": ["/b.root"]}},
    "2018": {"QCD": {"HT500": ["/c.root"]}},
}


@pytest.fixture
def directory(tmp_path):
    """Return a directory with `FILE_NAMES` and two files to ignore. Its name looks like a glob pattern."""
    directory = tmp_path / "era[1]"
    (directory / "sub").mkdir(parents=True)
    for name in [*FILE_NAMES, ".partial-x.root", "notes.md"]:
        (directory / name).touch()
    return directory


def list_sample_files(directory, files_setting):
    """Return the files of the sample qcd of a config in `directory`, relative to it."""
    samples = {"ggh-bb": {"role": "signal"}, "qcd": {"role": "background", "files": files_setting}}
    (directory / "config.yaml").write_text(json.dumps({"samples": samples}))
    names = load_config(directory / "config.yaml").samples["qcd"].files
    return [Path(name).relative_to(directory).as_posix() for name in expand_file_names(names, "qcd")]


@pytest.mark.parametrize("files_setting", [".", "**/*.root", ["*.root", "sub"], FILE_NAMES])
def test_expands_directories_and_globs(directory, files_setting):
    assert list_sample_files(directory, files_setting) == FILE_NAMES


def test_removes_tree_name_after_file_name(directory):
    assert list_sample_files(directory, [f"{name}:Events" for name in FILE_NAMES]) == FILE_NAMES


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    ["a.root\nsub/b #1.root", '# mine\r\n\r\n  a.root  # first\r\n"sub/b #1.root"\r\n', "'a.root',\rsub/*.root\r"],
)
def test_reads_text_list_with_comments_quotes_and_any_line_ending(directory, text, encoding):
    (directory / "files.txt").write_bytes(text.encode(encoding))
    assert list_sample_files(directory, "files.txt") == FILE_NAMES


@pytest.mark.parametrize(
    ("fileset", "files_setting"),
    [
        ({"any": FILE_NAMES}, "set.json"),
        ({"any": {"files": dict.fromkeys(FILE_NAMES[::-1], "Events"), "metadata": {"xs": float("nan")}}}, "set.json"),
        ({"qcd": {"treename": "Events", "files": FILE_NAMES}, "tt": ["c.root"]}, "set.json"),
        ({"QCD": {"files": TREES_BY_FILE, "metadata": {}}, "tt": ["c.root"]}, "set.json:QCD"),
        ({"qcd": {"files": SPECS_BY_FILE}}, "set.json"),
        ({"qcd": TREES_BY_FILE}, "set.json"),
    ],
)
def test_reads_coffea_fileset(directory, fileset, files_setting):
    (directory / "set.json").write_text(json.dumps(fileset), encoding="utf-8-sig")
    assert list_sample_files(directory, files_setting) == FILE_NAMES


def test_reads_compressed_fileset(directory):
    content = json.dumps({"qcd": {"files": SPECS_BY_FILE}}).encode()
    (directory / "available.json.gz").write_bytes(gzip.compress(content))
    assert list_sample_files(directory, "available.json.gz") == FILE_NAMES


@pytest.mark.parametrize(
    ("fileset", "suffix", "sample", "expected"),
    [
        (FILESET_BY_VARIATION, "", "ttbar", ["/a.root"]),
        (FILESET_BY_VARIATION, ":ttbar/scaleup", "ttbar", ["/b.root"]),
        (FILESET_BY_VARIATION, "", None, ["/a.root", "/c.root"]),
        (FILESET_BY_YEAR, "", "HT700", ["/b.root"]),
        (FILESET_BY_YEAR, ":2018", "qcd", ["/c.root"]),
        (FILESET_BY_YEAR, ":2017/QCD/HT500", "qcd", ["/a.root"]),
        (FILESET_BY_YEAR, ":2017/QCD", None, ["/a.root", "/b.root"]),
    ],
)
def test_selects_data_set_of_nested_fileset(tmp_path, fileset, suffix, sample, expected):
    path = tmp_path / "inputs.json"
    path.write_text(json.dumps(fileset))
    assert list(expand_file_names([f"{path}{suffix}"], sample)) == expected


@pytest.mark.parametrize("sample", ["HT500", "QCD", "other"])
def test_rejects_ambiguous_nested_fileset(tmp_path, sample):
    path = tmp_path / "inputs.json"
    path.write_text(json.dumps(FILESET_BY_YEAR))
    with pytest.raises(UserError, match=r"several data sets: name one, as in inputs\.json:2017/QCD/HT500"):
        list(expand_file_names([path], sample))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("set.json", '{"a": ["a.root"], "b": ["b.root"]}', "several data sets: name one"),
        ("set.json", '{"a": ["a.root"], "a": ["b.root"]}', "'a' is given twice"),
        ("set.json", '{"a": {"files": {"a.root": "Friends"}}}', "the tree 'Friends'"),
        ("set.json", '{"a": ["a.root",', "not JSON"),
        ("set.json", '{"a": 3}', "no list of files"),
        ("files.txt", "# none yet", "gives no files"),
        ("files.txt", "c*.root", r"c\*\.root gives no files"),
        ("files.txt", "files.txt", "lists itself"),
    ],
)
def test_rejects_invalid_list(directory, name, text, message):
    (directory / name).write_text(text)
    with pytest.raises(UserError, match=message):
        list_sample_files(directory, name)
