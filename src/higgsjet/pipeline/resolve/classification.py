"""The tasks that evaluate the networks of `training.networks`."""

from collections.abc import Mapping

from higgsjet.config import Config
from higgsjet.pipeline.task import Task
from higgsjet.pipeline.tasks import classify


def declare_classification(config: Config, events: Task, models: Mapping[str, Mapping[str, Task]]) -> list[Task]:
    """Return the tasks whose values are parts of the results. `models` has each network's train tasks."""
    tasks = []
    for name, entry in config.training.networks.items():
        network = config.networks[name]
        reference = next(process for process in network.classes if process not in network.signal_classes)
        settings = classify.ClassificationSettings(
            name, network.classes, reference, entry.efficiencies, config.fit, config.seed
        )
        tasks.append(Task(f"classify-{name}", "fit", classify.evaluate_classes, settings, {"events": events}))
        if network.features and entry.importance_jets:
            model = next(iter(models[name].values()))
            importance = classify.ImportanceSettings(entry.importance_jets, config.seed)
            inputs = {"data": model.inputs["data"], "model": model}
            tasks.append(Task(f"importance-{name}", "fit", classify.measure_importance, importance, inputs))
    return tasks
