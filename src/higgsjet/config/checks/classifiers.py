"""Checks of the `classifiers` section."""

from higgsjet.config.checks.names import check_names, list_duplicates
from higgsjet.config.fit_queries import list_classifier_processes, list_classifier_regions
from higgsjet.config.queries import UncheckedConfig


def check_classifiers(config: UncheckedConfig) -> None:
    """Raise ValueError if a classifier has no events to train on, or depends on another network."""
    processes = [name for name, process in config.all_processes.items() if process.role != "data"]
    for name, classifier in config.classifiers.items():
        key = f"classifiers.{name}"
        check_names(f"{key}.regions", "region", classifier.regions or (), config.all_regions)
        check_names(f"{key}.signal", "whole simulated process", classifier.signal or (), processes)
        check_names(f"{key}.background", "whole simulated process", classifier.background or (), processes)
        signals, backgrounds = list_classifier_processes(config, name)
        if not signals or not backgrounds:
            raise ValueError(f"{key} needs a signal process and a background process to train on")
        for items, reason in ([*signals, *backgrounds], "is in both classes"), (classifier.inputs, "is listed twice"):
            duplicates = list_duplicates(items)
            if duplicates:
                raise ValueError(f"{key}: {duplicates[0]} {reason}")
        if not list_classifier_regions(config, name):
            raise ValueError(f"{key}.regions: name a region, since none has the role signal")
        _check_dependencies(config, name)


def _check_dependencies(config: UncheckedConfig, name: str) -> None:
    """Raise ValueError if the inputs or the training regions of the classifier `name` use a trained network."""
    keys = [f"classifiers.{name}.inputs"]
    keys += [
        f"regions.{region}.{key}" for region in list_classifier_regions(config, name) for key in ("windows", "cuts")
    ]
    for key, _, columns in config.iter_external_columns():
        for column in columns:
            if key in keys and column not in config.decorrelated:
                remedy = "" if key == keys[0] else f": name other regions in classifiers.{name}.regions"
                raise ValueError(f"{key}: {name} can't be trained with {column}, which the run trains too{remedy}")
