"""The fast writer of ROOT histograms, against uproot's writer."""

import boost_histogram as bh
import hist
import numpy as np
import pytest
import uproot
from numpy.testing import assert_allclose, assert_array_equal

from higgsjet.fits.core import root_container
from higgsjet.fits.core.histogram_stack import HistogramStack
from higgsjet.fits.core.root_histograms import write_histogram_stacks, write_histograms

MASS = hist.axis.Regular(7, 40, 180, name="mass", label="m [GeV] ± µ")
PT = hist.axis.Variable([450, 500, 675, 1200], name="pt")
VARIATION = hist.axis.StrCategory(["nominal", "jesUp", "jesDown"], name="variation")
AXES = {
    "regular": [MASS],
    "another label": [hist.axis.Regular(7, 40, 180, name="other")],
    "variable": [PT],
    "logarithmic": [hist.axis.Regular(4, 1, 100, transform=hist.axis.transform.log)],
    "no flow": [hist.axis.Regular(3, 0, 3, flow=False)],
    "only underflow": [hist.axis.Regular(3, 0, 3, overflow=False)],
    "integer": [hist.axis.Integer(2, 5)],
    "two axes": [MASS, PT],
    "categories": [MASS, VARIATION],
    "other categories": [MASS, hist.axis.StrCategory(["a", "b", "c"], name="variation")],
    "three axes": [MASS, PT, hist.axis.Regular(2, -1, 3)],
    "three axes with categories": [MASS, PT, VARIATION],
}
MOMENT_PREFIXES = ("fEntries", "fTsumw")


def create_histogram(axes, storage, rng, name=None):
    histogram = hist.Hist(*axes, storage=storage, name=name)
    histogram.values(flow=True)[...] = rng.normal(5, 3, histogram.axes.extent)
    if isinstance(storage, hist.storage.Weight):
        histogram.variances(flow=True)[...] = rng.exponential(2, histogram.axes.extent)
    return histogram


def test_every_member_equals_that_of_uproots_writer(tmp_path):
    rng = np.random.default_rng(1)
    histograms = {}
    for name, axes in AXES.items():
        histograms[f"weighted/{name}"] = create_histogram(axes, hist.storage.Weight(), rng)
        histograms[f"weighted/deep/er/{name}" + 300 * "x"] = create_histogram(axes, hist.storage.Weight(), rng)
        histograms[f"{name} μ"] = create_histogram(axes, hist.storage.Double(), rng, name="a title")
    histograms["plain"] = bh.Histogram(bh.axis.Regular(2, 0, 1))
    with uproot.recreate(tmp_path / "expected.root") as file:
        file.update(histograms | {"higgsjetFormat": "1"})

    actual = uproot.open(write_histograms(tmp_path / "actual.root", histograms))
    expected = uproot.open(tmp_path / "expected.root")
    assert actual.classnames() == expected.classnames()
    assert actual["higgsjetFormat"] == "1"
    assert set(actual.file.streamers) == set(expected.file.streamers)
    for path in histograms:
        actual_members = actual[path].tojson()
        expected_members = expected[path].tojson()
        for name in [name for name in expected_members if name.startswith(MOMENT_PREFIXES)]:
            assert_allclose(actual_members.pop(name), expected_members.pop(name), rtol=1e-12)
        assert actual_members == expected_members
        assert_array_equal(actual[path].values(flow=True), expected[path].values(flow=True))


@pytest.mark.parametrize("block_bytes", [1000, root_container.MAX_BLOCK_BYTES])
def test_stack_round_trips_in_one_or_several_compressed_blocks(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(root_container, "MAX_BLOCK_BYTES", block_bytes)
    values = np.random.default_rng(2).poisson(3, (5, 900)).astype(float)
    paths = [f"channel{index % 2}/shape{index}" for index in range(5)]
    stack = HistogramStack(paths, [hist.axis.Regular(900, 0, 1, flow=False)], values, 2 * values)
    file = uproot.open(write_histogram_stacks(tmp_path / "a.root", [stack]))
    assert file.key(paths[0]).is_compressed
    assert_array_equal([file[path].values() for path in paths], values)
    assert_array_equal([file[path].variances() for path in paths], 2 * values)


def test_uproot_can_update_the_file(tmp_path):
    histogram = create_histogram([MASS], hist.storage.Weight(), np.random.default_rng(3))
    path = write_histograms(tmp_path / "a.root", {"directory/old": histogram})
    with uproot.update(path) as file:
        file["directory/new"] = 2 * histogram
    assert_array_equal(uproot.open(path)["directory/old"].values(), histogram.values())
    assert_array_equal(uproot.open(path)["directory/new"].values(), 2 * histogram.values())
