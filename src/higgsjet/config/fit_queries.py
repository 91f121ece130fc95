"""What a config's settings mean for the template fit, its classifiers and the calibration."""

from math import inf

from higgsjet.config.object_model import identify_column
from higgsjet.config.queries import UncheckedConfig
from higgsjet.processors.regions import merge_blindings, resolve_blinding
from higgsjet.settings import Range


def list_data_eras(config: UncheckedConfig, region: str) -> list[str]:
    """Return the eras with a data sample that fills `region`."""
    samples = [sample for sample in config.list_samples("data") if config.region_takes_sample(region, sample)]
    return list(dict.fromkeys(map(config.get_era, samples)))


def expand_processes(config: UncheckedConfig, name: str) -> list[str]:
    """Return the process `name` with its subprocesses, or the subprocess `name` alone."""
    process = config.all_processes.get(name)
    return [name, *(process.split if process else ())]


def get_blinded_windows(config: UncheckedConfig, region: str) -> dict[str, Range]:
    """Return, by column, the ranges in which the data of `region` is blinded."""
    data_samples = config.list_samples("data")
    if not data_samples:
        return {}
    default = resolve_blinding(config.collisions, config.blinded_columns)
    windows = {}
    for cut in merge_blindings([config.resolve_regions(data_samples[0])[region]], default):
        low, high = cut.window or (None, None)
        windows[identify_column(cut.expression)] = (-inf if low is None else low, inf if high is None else high)
    return windows


def list_classifier_regions(config: UncheckedConfig, name: str) -> tuple[str, ...]:
    """Return the regions on whose events the classifier `name` trains."""
    return config.classifiers[name].regions or config.list_regions("signal")


def list_classifier_processes(config: UncheckedConfig, name: str) -> tuple[list[str], list[str]]:
    """Return the signal processes and the background processes of the classifier `name`."""
    classifier = config.classifiers[name]
    roles = config.process_roles
    signals = classifier.signal or [process for process, role in roles.items() if role == "signal"]
    others = [process for process, role in roles.items() if role in ("background", "minor") and process not in signals]
    return list(signals), list(classifier.background or others)
