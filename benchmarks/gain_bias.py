"""The bias of both gains in toys whose true gains have a closed form.

python benchmarks/gain_bias.py [--toys 400] [--events 500 10000]

Each cell has the mean of the accepted toys' gains over the true one, minus 1, and the fraction that was accepted.
The true gain of one cut is that of the cut that the toy's validation events chose.
"""

import argparse
from dataclasses import dataclass
from itertools import product

import numpy as np
from doc_tables import print_table
from scipy.special import ndtr, ndtri

from higgsjet.fits.mass_fit.gain import (
    CATEGORY_EFFICIENCIES,
    ScoredEvents,
    choose_cut,
    measure_fixed_category_gain,
    measure_gain,
)
from higgsjet.fits.mass_fit.settings import FitSettings

SETTINGS = FitSettings().model_copy(update={"replicas": 1})  # the errors are not used
BIN_EDGES = SETTINGS.mass_edges
BIN_CENTRES = (BIN_EDGES[1:] + BIN_EDGES[:-1]) / 2
PEAK_MASS_GEV = 122
SIGNAL_YIELD = 200
BACKGROUND_YIELD = 1e6
MIN_ACCEPTED_TOYS = 10


def compute_q0(signal, background):
    """Return the squared Asimov significance of exact yields."""
    return 2 * np.sum((signal + background) * np.log1p(signal / background) - signal)


@dataclass(frozen=True)
class Toy:
    """A generator of unit Gaussian scores, a Gaussian mass peak with a broad tail, and an exponential background."""

    peak_width: float
    sculpting: float = 0
    """How far the background's mean score moves towards the signal's at the peak."""
    negative_fraction: float = 0
    """The fraction of negative weights. Without them the weights are log-normal."""
    separation: float = 1.6

    @property
    def signal_shape(self):
        shape = np.diff(0.8 * ndtr((BIN_EDGES - PEAK_MASS_GEV) / self.peak_width) + 0.2 * ndtr((BIN_EDGES - 105) / 35))
        return shape / shape.sum()

    @property
    def background_shape(self):
        shape = -np.diff(np.exp(-BIN_EDGES / 85))
        return shape / shape.sum()

    @property
    def separation_by_bin(self):
        return self.separation - self.sculpting * np.exp(-0.5 * ((BIN_CENTRES - PEAK_MASS_GEV) / self.peak_width) ** 2)

    def compute_true_gain(self, boundaries):
        """Return the gain of the categories between the signal efficiencies `boundaries`."""
        boundaries = np.array(boundaries, float)[:, None]
        signal = SIGNAL_YIELD * self.signal_shape
        background = BACKGROUND_YIELD * self.background_shape
        signal_fractions = np.diff(boundaries, axis=0)
        background_fractions = np.diff(ndtr(ndtri(boundaries) - self.separation_by_bin), axis=0)

        tagged_q0 = compute_q0(signal * signal_fractions, background * background_fractions)
        return np.sqrt(tagged_q0 / compute_q0(signal, background))

    def sample_events(self, event_count, rng):
        """Return `event_count` simulated events of each class."""
        is_signal = np.arange(2 * event_count) < event_count
        shapes = (self.signal_shape, self.background_shape)
        mass_bin = np.concatenate([rng.choice(len(BIN_CENTRES), event_count, p=shape) for shape in shapes])
        if self.negative_fraction:
            weight = np.where(rng.random(2 * event_count) < self.negative_fraction, -1.0, 1.0)
        else:
            weight = rng.lognormal(0, 0.7, 2 * event_count)
        weight[is_signal] *= SIGNAL_YIELD / weight[is_signal].sum()
        weight[~is_signal] *= BACKGROUND_YIELD / weight[~is_signal].sum()
        rank = ndtr(rng.normal(size=2 * event_count) + ~is_signal * self.separation_by_bin[mass_bin])
        return ScoredEvents(BIN_CENTRES[mass_bin], weight, is_signal, rank)


def measure_ratios(toy, event_count, toy_count, rng):
    """Return each toy's gain over the true one, with one cut and with fixed categories. A withheld gain is NaN."""
    true_category_gain = toy.compute_true_gain([0, *CATEGORY_EFFICIENCIES, 1])
    ratios = []
    validation = toy.sample_events(event_count, rng)
    for _ in range(toy_count):
        test = toy.sample_events(event_count, rng)
        cut = choose_cut(validation, SETTINGS)
        cut_gain = measure_gain(test, test.rank <= cut, SETTINGS, 0, is_validated=True).max_sic
        category_gain = measure_fixed_category_gain(test, SETTINGS, 0)
        category_ratio = category_gain.value / true_category_gain if category_gain else np.nan
        ratios.append((cut_gain / toy.compute_true_gain([0, cut]), category_ratio))
        validation = test
    return np.transpose(ratios)


def format_bias(ratios):
    """Return the mean bias of the accepted toys with its error, and the fraction that was accepted."""
    accepted = ratios[np.isfinite(ratios)]
    if len(accepted) < MIN_ACCEPTED_TOYS:
        return "withheld"
    error = accepted.std() / np.sqrt(len(accepted))
    return f"{100 * (accepted.mean() - 1):+.1f} ± {error:.1%} ({len(accepted) / len(ratios):.0%})"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--toys", type=int, default=400)
    parser.add_argument("--events", type=int, nargs="+", default=[500, 10000], help="events of each class")
    args = parser.parse_args()
    rng = np.random.default_rng(0)
    rows = []
    for peak_width, sculpting, negative_fraction in product((3.3, 10), (0, 0.8), (0, 0.15)):
        toy = Toy(peak_width, sculpting, negative_fraction)
        for event_count in args.events:
            cells = map(format_bias, measure_ratios(toy, event_count, args.toys, rng))
            rows.append([f"{peak_width:g}", f"{sculpting:g}", f"{negative_fraction:.0%}", str(event_count), *cells])
    print_table(["Peak width", "Sculpting", "Negative weights", "Events", "One cut", "Fixed categories"], rows)


if __name__ == "__main__":
    main()
