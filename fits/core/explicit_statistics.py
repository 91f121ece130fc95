"""The simulation's statistical uncertainties as shape variations, where Combine's `autoMCStats` differs from pyhf.

pyhf's shared parameter scales all processes of a bin, signal included, with a relative uncertainty that is fixed
before the fit. `autoMCStats` adds to the bin an uncertainty that it recomputes from the fitted rates. The two differ
where the signal is a large part of a bin with few simulated events.
"""

from dataclasses import replace

import numpy as np

from higgsjet.fits.core.model import STATISTICS_PREFIX, Channel, Process

MIN_SIGNAL_FRACTION = 0.05
MIN_RELATIVE_ERROR = 0.02
MAX_BINS_PER_CHANNEL = 20
"""Each such bin adds two histograms for each process to the shapes file, and a parameter that Minuit must fit."""


def convert_statistics_to_shapes(channel: Channel, poi: str) -> Channel:
    """Return `channel` with shape variations in place of `errors`, in the bins where `poi` scales a large part."""
    processes = [process for process in channel.processes if process.errors is not None]
    if not (channel.shares_statistics and processes):
        return channel
    totals = np.maximum(np.sum([process.yields for process in processes], axis=0), np.finfo(float).tiny)
    relative_errors = np.linalg.norm(np.array([process.errors for process in processes]), axis=0) / totals
    signal_fractions = sum(process.yields for process in processes if poi in process.factors) / totals
    # The variation at −1σ must not be negative.
    is_converted = (signal_fractions > MIN_SIGNAL_FRACTION) & (relative_errors > MIN_RELATIVE_ERROR)
    is_converted &= relative_errors < 1
    ranking = np.argsort(-signal_fractions * relative_errors * is_converted, kind="stable")
    is_converted[ranking[MAX_BINS_PER_CHANNEL:]] = False

    def convert_process(process: Process) -> Process:
        if process.errors is None:
            return process
        shapes = dict(process.shapes)
        for index in np.flatnonzero(is_converted & (process.yields > 0)):
            change = process.yields * relative_errors * (np.arange(len(totals)) == index)
            shapes[f"{STATISTICS_PREFIX} {channel.name} bin{index}"] = process.yields + change, process.yields - change
        return replace(process, shapes=shapes, errors=process.errors * ~is_converted)

    return replace(channel, processes=[convert_process(process) for process in channel.processes])
