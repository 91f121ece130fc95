"""The lazy tree and the basket reader give uproot's ordinary answer, and do no more work than a read needs."""

import awkward as ak
import nano
import numpy as np
import pytest
import uproot
from coffea.nanoevents import NanoEventsFactory, PFNanoAODSchema

from higgsjet.errors import UnreadableFileError
from higgsjet.processors.columns.nanoevents import open_events
from higgsjet.processors.io import baskets, lazy_tree, open_file
from higgsjet.processors.io.open_file import keep_files_open, keep_last_file_open, open_event_file, read_chunk_entries

BASKET_SIZES = (100, 1, 250, 49)
EVENT_COUNT = sum(BASKET_SIZES)
COMPRESSIONS = [uproot.ZSTD(1), uproot.LZMA(1), uproot.ZLIB(1), uproot.LZ4(1), None]
ENTRY_RANGES = [(0, EVENT_COUNT), (0, 100), (99, 102), (120, 130), (351, 1000), (7, 7)]
DTYPES = ("?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8")
CMS_FILE_NAMES = ("nano_tt_v15", "pfnano", "nano_dimuon", "nano_dy_empty")


def write_tree(path, compression=COMPRESSIONS[0], seed=0, **extra_branches):
    """Write a number and a list of each dtype in baskets of `BASKET_SIZES`, and return the path as a string."""
    rng = np.random.default_rng(seed)
    branches = {f"number_{index}": rng.integers(0, 9, EVENT_COUNT).astype(dtype) for index, dtype in enumerate(DTYPES)}
    for collection, mean_count in ("Jet", 3), ("Muon", 0.2), ("Tau", 0):
        counts = rng.poisson(mean_count, EVENT_COUNT)
        fields = {f"x{index}": rng.integers(0, 9, counts.sum()).astype(dtype) for index, dtype in enumerate(DTYPES)}
        branches[collection] = ak.unflatten(ak.zip(fields), counts)
    arrays = {name: ak.Array(array) for name, array in (branches | extra_branches).items()}
    with uproot.recreate(path, compression=compression) as file:
        tree = file.mktree("Events", {name: array.type.content for name, array in arrays.items()})
        for size, stop in zip(BASKET_SIZES, np.cumsum(BASKET_SIZES), strict=True):
            tree.extend({name: ak.to_packed(array[stop - size : stop]) for name, array in arrays.items()})
    return str(path)


def read_with_uproot(path, names=None):
    with uproot.open(path) as file:
        return {name: file["Events"][name].array() for name in names or file["Events"].keys()}


def assert_arrays_equal(actual, expected, rows):
    assert list(actual) == list(expected)
    for name, array in actual.items():
        expected_array = ak.to_packed(expected[name][rows])
        assert array.type == expected_array.type, name
        for buffers in zip(*(ak.to_buffers(each)[2].values() for each in (array, expected_array)), strict=True):
            np.testing.assert_array_equal(*buffers, err_msg=name)


def record_calls(monkeypatch, owner, name):
    """Return a list that gets the arguments of each call of `owner.name`."""
    calls = []
    function = getattr(owner, name)

    def record_and_call(*arguments, **options):
        calls.append(arguments)
        return function(*arguments, **options)

    monkeypatch.setattr(owner, name, record_and_call)
    return calls


@pytest.mark.parametrize("compression", COMPRESSIONS, ids=str)
def test_ranges_and_entries_equal_those_of_uproot(tmp_path, compression):
    path = write_tree(tmp_path / "a.root", compression)
    expected = read_with_uproot(path)
    rng = np.random.default_rng(1)
    with open_event_file(path) as file:
        for start, stop in ENTRY_RANGES:
            assert_arrays_equal(file.events.read_columns(expected, start, stop), expected, slice(start, stop))
            entries = np.flatnonzero(rng.random(min(stop, EVENT_COUNT) - start) < 0.4)
            assert_arrays_equal(file.events.read_entries(expected, start, stop, entries), expected, start + entries)


@pytest.mark.slow
@pytest.mark.parametrize("file_name", CMS_FILE_NAMES)
def test_files_that_root_wrote_equal_those_of_uproot(reference, file_name):
    path = str(reference / f"cms/{file_name}.root")
    with uproot.open(path) as plain_file, open_event_file(path) as file:
        tree = plain_file["Events"]
        assert list(file.events.keys) == tree.keys()
        expected_types = {branch.name: branch.interpretation.awkward_form(None).type for branch in tree.branches}
        assert {name: array.type.content for name, array in file.events.examples.items()} == expected_types
        expected = {name: tree[name].array() for name in tree.keys()[::-19]}
        entries = np.arange(0, tree.num_entries - 3, 4)
        assert_arrays_equal(file.events.read_entries(expected, 3, tree.num_entries, entries), expected, 3 + entries)
        assert_arrays_equal(file.events.read_columns(expected, 0, tree.num_entries), expected, slice(None))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")  # of the collections that the file lacks
@pytest.mark.parametrize("file_name", CMS_FILE_NAMES[:2])
def test_nanoevents_equal_those_of_coffea(reference, file_name):
    path = str(reference / f"cms/{file_name}.root")
    options = {"entry_start": 2, "entry_stop": 9, "schemaclass": PFNanoAODSchema, "mode": "virtual"}
    expected = NanoEventsFactory.from_root({path: "Events"}, **options).events()
    with open_event_file(path) as file:
        actual = open_events(file, 2, 9)
        assert sorted(actual.fields) == sorted(expected.fields)
        for name in expected.fields:
            assert sorted(actual[name].fields) == sorted(expected[name].fields)
            assert actual[name].ndim == expected[name].ndim
            branch_name = next((key for key in file.events.keys if key.startswith(f"{name}_")), "")
            field = branch_name.removeprefix(f"{name}_")
            if field in expected[name].fields:
                np.testing.assert_array_equal(ak.ravel(actual[name, field]), ak.ravel(expected[name, field]))
        assert actual.Jet.matched_gen.pt.tolist() == expected.Jet.matched_gen.pt.tolist()


def test_only_used_branches_are_deserialised(reference):
    """This fails if uproot stops using the hooks or the private attributes that `lazy_tree` relies on."""
    with open_event_file(str(reference / "cms/nano_dimuon.root")) as file:
        tree = file.events.tree
        assert tree["Tau_eta"].array().tolist() == file.events.read_columns(["Tau_eta"], 0, 10**6)["Tau_eta"].tolist()
        assert tree["Tau_eta"].count_branch is tree["nTau"]
        assert len(open_events(file, 0, 5).HLT.IsoMu24.tolist()) == 5
        assert len(lazy_tree.get_lazy_branches(tree).loaded_branches) < 50 < len(tree) / 30


def test_whole_lazy_tree_equals_that_of_uproot(tmp_path):
    path = write_tree(tmp_path / "a.root")
    with uproot.open(path) as plain_file, open_event_file(path) as file:
        expected = plain_file["Events"]
        actual = file.events.tree
        assert lazy_tree.get_lazy_branches(actual) is not None
        for tree in actual, expected:
            assert tree.member("fLeaves")[-1].parent is tree.branches[-1]
        assert actual.typenames() == expected.typenames()
        assert [branch.cache_key for branch in actual.branches[:]] == [branch.cache_key for branch in expected.branches]
        assert actual.chunk.raw_data.tobytes() == expected.chunk.raw_data.tobytes()


def test_name_that_the_scan_cannot_read_gives_an_ordinary_tree(tmp_path):
    path = write_tree(tmp_path / "a.root", **{"x" * 300: np.arange(EVENT_COUNT)})
    expected = read_with_uproot(path)
    with open_event_file(path) as file:
        assert lazy_tree.get_lazy_branches(file.events.tree) is None
        assert_arrays_equal(file.events.read_columns(expected, 5, 200), expected, slice(5, 200))


def test_branches_of_other_types_are_read_by_uproot(tmp_path):
    matrix = np.arange(3 * EVENT_COUNT).reshape(-1, 3)
    identity = dict.fromkeys(("run", "luminosityBlock", "event"), np.arange(EVENT_COUNT))
    path = write_tree(tmp_path / "a.root", triple=matrix, text=["abc"] * EVENT_COUNT, **identity)
    with open_event_file(path) as file:
        arrays = file.events.read_entries(["triple", "event", "missing"], 100, 200, np.array([0, 7]))
        assert ak.to_list(arrays) == {"triple": matrix[[100, 107]].tolist(), "event": [100, 107]}
        assert open_events(file, 2, 4).triple.tolist() == matrix[2:4].tolist()


def test_basket_without_offsets_takes_them_from_its_counter(tmp_path, monkeypatch):
    """ROOT omits the offsets under its feature kGenerateOffsetMap, which uproot cannot write."""
    path = write_tree(tmp_path / "a.root")
    expected = read_with_uproot(path)
    decode_basket = baskets._decode_basket
    monkeypatch.setattr(baskets, "_decode_basket", lambda *inputs: decode_basket(*inputs)._replace(byte_starts=None))
    with open_event_file(path) as file:
        assert_arrays_equal(file.events.read_columns(expected, 50, 300), expected, slice(50, 300))


def test_each_needed_basket_is_decompressed_once(tmp_path, monkeypatch):
    calls = record_calls(monkeypatch, baskets, "_decompress_basket")
    with open_event_file(write_tree(tmp_path / "a.root")) as file:
        for start in range(0, EVENT_COUNT, 30):
            file.events.read_columns(["Jet_x3"], start, start + 30)
        assert len(calls) == len(BASKET_SIZES)
        assert file.events.baskets.cached_bytes == 0
        calls.clear()
        file.events.read_entries(["Jet_x4"], 0, EVENT_COUNT, np.array([3, 99, 360]))
        assert len(calls) == 2


@pytest.mark.parametrize("compression", [uproot.LZMA(1), uproot.ZLIB(1)], ids=str)
def test_damaged_basket_is_an_error_of_the_file(tmp_path, compression):
    path = tmp_path / "a.root"
    with uproot.open(write_tree(path, compression)) as file:
        position = file["Events/Jet_x9"].member("fBasketSeek")[2] + 200
    content = bytearray(path.read_bytes())
    content[position] ^= 1
    path.write_bytes(content)
    with open_event_file(str(path)) as file, pytest.raises(UnreadableFileError, match="is damaged"):
        read_chunk_entries(file, str(path), ["Jet_x9"], 0, EVENT_COUNT, np.array([200]))


def test_basket_of_several_blocks(tmp_path):
    values = np.arange(2_200_000) % 1000  # a block holds 16 MB
    with uproot.recreate(tmp_path / "a.root", compression=uproot.ZSTD(1)) as file:
        file.mktree("Events", {"x": values.dtype}).extend({"x": values})
    with open_event_file(str(tmp_path / "a.root")) as file:
        np.testing.assert_array_equal(file.events.read_columns(["x"], 0, len(values))["x"].to_numpy(), values)


def test_entries_of_an_rntuple(tmp_path):
    branches = {"event": np.arange(4), "Jet_pt": ak.Array([[1.0], [], [2.0, 3.0], [4.0]])}
    with open_event_file(nano.write_events(tmp_path / "a.root", branches, "RNTuple")) as file:
        arrays = file.events.read_entries(branches, 1, 4, np.array([1, 2]))
    assert ak.to_list(arrays) == {"event": [2, 3], "Jet_pt": [[2, 3], [4]]}


@pytest.fixture
def small_paths(tmp_path):
    return [nano.write_events(tmp_path / f"{index}.root", {"event": np.arange(3)}) for index in range(6)]


def count_entries(path):
    with open_event_file(path) as file:
        return file.events.entries


@pytest.mark.parametrize(("max_bytes", "expected_count"), [(10**8, 6), (2_500_000, 9)])
def test_two_passes_open_a_file_again_only_past_the_memory_limit(small_paths, monkeypatch, max_bytes, expected_count):
    monkeypatch.setattr(open_file, "MAX_CACHED_BYTES", max_bytes)
    calls = record_calls(monkeypatch, uproot, "open")
    with keep_files_open():
        assert list(map(count_entries, 2 * small_paths)) == [3] * 12
    assert len(calls) == expected_count


def test_worker_keeps_its_last_file_between_tasks(small_paths, monkeypatch):
    calls = record_calls(monkeypatch, uproot, "open")
    for index in 0, 0, 0, 1, 1, 0:
        with keep_last_file_open():
            count_entries(small_paths[index])
    assert len(calls) == 3


def test_file_is_opened_again_after_a_change_or_an_error(small_paths):
    with keep_files_open():
        with pytest.raises(ZeroDivisionError), open_event_file(small_paths[0]) as failed_file:
            raise ZeroDivisionError
        assert failed_file.nanoaod.closed
        with open_event_file(small_paths[0]) as file:
            assert not file.nanoaod.closed
        nano.write_events(small_paths[0], {"event": np.arange(5)})
        assert count_entries(small_paths[0]) == 5
    assert file.nanoaod.closed
