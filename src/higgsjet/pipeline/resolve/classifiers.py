"""The entries of `classifiers`, as the tasks that train them."""

from collections.abc import Mapping

from higgsjet.config import Config
from higgsjet.config.fit_queries import list_classifier_processes, list_classifier_regions
from higgsjet.pipeline.event_set import EventSettings
from higgsjet.pipeline.task import Task
from higgsjet.pipeline.tasks.events import build_event_set
from higgsjet.pipeline.tasks.train_classifier import (
    ClassifierTaskSettings,
    collect_classifiers,
    get_classifier_file,
    train_classifier,
)


def _resolve_classifier(config: Config, name: str) -> ClassifierTaskSettings:
    simulated_samples = config.list_samples("signal", "background", "minor")
    signal_samples, background_samples = (
        [sample for sample in simulated_samples if config.get_process(sample) in processes]
        for processes in list_classifier_processes(config, name)
    )
    return ClassifierTaskSettings(
        name=name,
        classifier=config.classifiers[name],
        regions=list_classifier_regions(config, name),
        signal_samples=signal_samples,
        background_samples=background_samples,
        seed=config.seed,
    )


def declare_classifiers(config: Config, settings: EventSettings, event_inputs: Mapping[str, Task]) -> Task:
    """Return the task that gives every trained classifier. `event_inputs` are `build_event_set`'s, without scores."""
    events = Task(
        "events to train classifiers on",
        "histogram",
        build_event_set,
        settings,
        {**event_inputs, "scores": {}},
        is_cached=False,
    )
    training_tasks = {
        name: Task(
            f"train-classifier-{name}",
            "histogram",
            train_classifier,
            _resolve_classifier(config, name),
            {"events": events},
            [get_classifier_file(name)],
        )
        for name in config.classifiers
    }
    return Task(
        "classifiers", "histogram", collect_classifiers, inputs={"classifiers": training_tasks}, is_cached=False
    )
