"""Fit one pass-fail toy with higgsjet, and its datacard with Combine. `combine_fits.py` says how Combine is found.

python benchmarks/pass_fail_combine.py DIRECTORY
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from against_rhalphalib import compute_data_drift
from combine_fits import CombineCard
from false_signals import compute_drift
from toy_search import METADATA, Toy

from higgsjet.files import write_text
from higgsjet.fits.core.root_histograms import write_histogram_stacks
from higgsjet.fits.pass_fail.search import PassFailSearch
from higgsjet.fits.search.run import run_search
from higgsjet.fits.search.settings import SearchSettings
from higgsjet.fits.search.templates import TaggerTemplates

SETTINGS = SearchSettings(
    method="pass-fail",
    taggers={"toy": {"working_point": 2.3}},
    pt_edges=(475, 550, 1200),
    mass_bins=(54, 75, 89, 103, 110, 117, 124, 131, 138, 152, 180),
    free="z",
    toys=10,
    replicas=5,
)
RANGE_OPTIONS = ("--rMin", "-5", "--rMax", "10")


def run_toy_search():
    """Return the search's output for μ = 2, with mass systematics and a free rate that a control region measures."""
    rng = np.random.default_rng(21)
    toy = Toy(SETTINGS, simulated_count=70_000, z_count=3000)
    templates = toy.build_templates(rng, 2, compute_drift, compute_data_drift, has_variations=True)
    control_toy = replace(toy, qcd_count=100, higgs_count=0)
    control = control_toy.build_templates(rng, key=("top", "all"), bands=templates.bands)
    taggers = {"toy": TaggerTemplates(templates.bands, templates.histograms | control.histograms)}
    metadata = replace(METADATA, control=["top"])
    return run_search(taggers, metadata, SETTINGS, seed=1, luminosity=1, search_class=PassFailSearch)


def print_result(label, mu, low, high, z, limit):
    print(f"{label:<9} μ = {mu:.3f} −{mu - low:.3f} +{high - mu:.3f}, Z = {z:.3f}, limit {limit:.3f}", flush=True)


def main():
    directory = Path(sys.argv[1])
    directory.mkdir(parents=True, exist_ok=True)
    output = run_toy_search()
    measurement = output.result.measurement
    mu = measurement.signal.mu
    print_result("higgsjet:", mu.value, *mu.intervals["68"], measurement.z, measurement.upper_limit)

    datacard = output.cards["search"]
    write_text(directory / "search.txt", datacard.text)
    write_histogram_stacks(directory / datacard.shapes_file, datacard.histograms)
    card = CombineCard(directory / "search.txt", directory)
    interval = card.fit_parameters(["r"], *RANGE_OPTIONS)["r"]
    _, limit = card.compute_limits("--rMax", "10")
    print_result("Combine:", *interval, card.compute_significance("--rMax", "10"), limit)


if __name__ == "__main__":
    main()
