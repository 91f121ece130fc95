"""Declaring a run's tasks. This is where `Config` ends: each task gets only its own settings and inputs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name

from higgsjet.config import Config, to_yaml
from higgsjet.fingerprint import compute_digest, get_package_versions
from higgsjet.pipeline.event_set import EventSettings
from higgsjet.pipeline.fit_methods import FIT_METHODS
from higgsjet.pipeline.fit_methods.base import FitTaskSettings, run_fit_method
from higgsjet.pipeline.graph import TaskGraph
from higgsjet.pipeline.input_checks import CheckedInputs
from higgsjet.pipeline.resolve import histograms, plots, ridge_control, samples, scan, training
from higgsjet.pipeline.resolve.classification import declare_classification
from higgsjet.pipeline.resolve.classifiers import declare_classifiers
from higgsjet.pipeline.task import Stage, Task
from higgsjet.pipeline.tasks import eft_coefficients, evaluate, events, explain, histogram, report
from higgsjet.pipeline.tasks.b_tag_efficiencies import EFFICIENCY_FILE, measure_b_tag_efficiencies
from higgsjet.pipeline.tasks.embed import embed_candidates
from higgsjet.pipeline.tasks.file_share import take_file_share
from higgsjet.pipeline.tasks.normalise import normalise_samples
from higgsjet.pipeline.tasks.omit_samples import omit_samples
from higgsjet.pipeline.tasks.results import ResultSettings, write_results
from higgsjet.pipeline.tasks.score import ScoreSettings, score_candidates
from higgsjet.pipeline.tasks.select import SelectSettings, select_samples
from higgsjet.pipeline.tasks.select_data import select_blinded_data
from higgsjet.pipeline.tasks.simulate import convert_samples
from higgsjet.pipeline.tasks.train import get_model_name, train_model
from higgsjet.pipeline.tasks.training_data import TrainingDataSettings, collect_training_data
from higgsjet.report.catalogue import FIGURES
from higgsjet.results import Trial

ROOT_FILE_TASK = "collect"


@dataclass(frozen=True)
class RunPlan:
    graph: TaskGraph
    histogram_targets: list[Task]
    """The tasks of a run that ends with the control plots."""
    config: Config
    """The config as it applies to the input files."""


class RunPlanner:
    """Declares the tasks of one run, stage by stage. A task's name is that of its manifest."""

    def __init__(
        self, inputs: CheckedInputs, other_inputs: Mapping[str, CheckedInputs], trial: Trial | None = None
    ) -> None:
        """`other_inputs` are those of `robustness.others`."""
        self.inputs = inputs
        self.trial = trial
        self.other_inputs = other_inputs
        self.config = inputs.config
        self.select_settings = samples.resolve_selection(self.config)
        self.event_settings = histograms.resolve_events(self.config)
        self.files = _declare_conversion("convert", "simulate", inputs)
        self.models: dict[str, dict[str, Task]] = {}
        """By network, and then by task name."""
        self.embeddings: dict[str, dict[str, Task]] = {}
        """By frozen network, the input `embeddings` of its training and scoring."""

    def build_plan(self, has_control_plots: bool) -> RunPlan:
        """Return the graph of all stages."""
        config = self.config
        selection = self._declare_selection_and_training()
        scores = self._declare_scores(selection)
        decorrelation_settings = histograms.resolve_decorrelation(config, self.event_settings)
        coefficients = Task(
            "decorrelate", "histogram", events.fit_decorrelation, decorrelation_settings, {"selection": selection}
        )
        event_inputs = {"selection": selection, "coefficients": coefficients}
        if histograms.has_b_tag_weights(config):
            event_inputs["efficiency_maps"] = Task(
                "b-tag-efficiencies",
                "histogram",
                measure_b_tag_efficiencies,
                self.event_settings,
                {"selection": selection},
                [EFFICIENCY_FILE],
            )
        event_inputs["classifiers"] = declare_classifiers(config, self.event_settings, event_inputs)
        column_inputs = {key: event_inputs[key] for key in ("coefficients", "classifiers")}
        region_histograms = self._declare_histograms(event_inputs, scores)
        tagged_events = _declare_tagged_events("", config, self.event_settings, {**event_inputs, "scores": scores})
        fitted_events = self._declare_fitted_events(tagged_events)
        fits = self._declare_fits(fitted_events, tagged_events, self._declare_ridge_control(column_inputs))
        result_parts = [
            *([self._declare_evaluation(fitted_events)] if config.has_fit else []),
            *declare_classification(config, fitted_events, self.models),
            *self._declare_eft_coefficients(selection),
            *fits,
            *self._declare_robustness(tagged_events, column_inputs),
        ]
        results = Task(
            "results",
            "fit",
            write_results,
            ResultSettings(config.total_luminosity, self.inputs.skipped_files, self.inputs.notes, self.trial),
            {"selection": selection, "parts": {task.name: task for task in result_parts}},
            expected_outputs=["results.json"],
        )
        root_file = Task(
            ROOT_FILE_TASK,
            "fit",
            histogram.write_root_histograms,
            config.roles,
            expected_outputs=["histograms.root"],
            optional_inputs=[region_histograms, *fits],
        )
        studies = self._declare_studies(tagged_events)
        *control_plots, plot_metadata = self._declare_plots(selection, region_histograms, has_control_plots)
        page = self._declare_report(selection, [results, studies, plot_metadata], has_control_plots)
        tasks = [selection, *scores.values(), region_histograms, results, root_file, studies, *control_plots, page]
        return RunPlan(TaskGraph(tasks), [region_histograms, root_file, *control_plots, plot_metadata], config)

    def _declare_selection_and_training(self) -> Task:
        """Fill `models`, and return the task with the normalised samples.

        Data that is blinded in a regressed mass is selected only after the training.
        """
        config = self.config
        deferred_samples = config.list_samples("data") if config.regression_blindings else []
        settings = replace(self.select_settings, deferred_samples=frozenset(deferred_samples))
        select_task = Task("select", "select", select_samples, settings, {"files": self.files}, is_incremental=True)
        selection = _declare_normalisation("normalise", "select", config, settings, [select_task])
        self.models = {name: self._declare_training(name, selection) for name in config.networks}
        if not deferred_samples:
            return selection
        data_settings = replace(
            self.select_settings, samples={name: settings.samples[name] for name in deferred_samples}
        )
        select_data_task = self._declare_blinded_selection("", "train", data_settings, self.files)
        return _declare_normalisation("normalise with data", "train", config, settings, [select_task, select_data_task])

    def _declare_blinded_selection(self, prefix: str, stage: Stage, settings: SelectSettings, files: Task) -> Task:
        """Return the task that selects data that is blinded in a regressed mass."""
        config = self.config
        models = {key: task for name in config.regression_blindings for key, task in self.models[name].items()}
        name = f"{prefix}select-data-{_compute_blinding_key(config)}"
        return Task(name, stage, select_blinded_data, settings, {"files": files, "models": models}, is_incremental=True)

    def _declare_ridge_control(self, column_inputs: Mapping[str, Task]) -> dict[str, Task]:
        """Return the fits' input with the data that fail the b-tag, if the search takes those as its control sample."""
        config = self.config
        if not (config.search and ridge_control.uses_failed_b_tag(config)):
            return {}
        settings = ridge_control.resolve_control_selection(config, self.select_settings)
        prefix = f"{settings.subdirectory}/"
        file_share = config.search.ridge_control.file_share
        files = Task(f"{prefix}files", "fit", take_file_share, file_share, {"files": self.files}, is_cached=False)
        if config.regression_blindings:
            select_task = self._declare_blinded_selection(prefix, "fit", settings, files)
        else:
            name = f"{prefix}select-{_compute_blinding_key(config)}"
            select_task = Task(name, "fit", select_samples, settings, {"files": files}, is_incremental=True)
        selection = _declare_normalisation(f"{prefix}normalise", "fit", config, settings, [select_task])
        scores = self._declare_scores(selection, settings.subdirectory)
        inputs: dict[str, Task | dict[str, Task]] = {"selection": selection, "scores": scores, **column_inputs}
        event_settings = ridge_control.resolve_control_events(self.event_settings, settings)
        event_set = Task(f"{prefix}events", "fit", events.build_event_set, event_settings, inputs, is_cached=False)
        return {"control_events": event_set}

    def _declare_training(self, tagger: str, selection: Task) -> dict[str, Task]:
        config = self.config
        embedding = training.resolve_embedding(config, tagger)
        if embedding:
            inputs = {"selection": selection}
            task = Task(f"embed-{tagger}", "train", embed_candidates, embedding, inputs, is_incremental=True)
            self.embeddings[tagger] = {"embeddings": task}
        data_settings = TrainingDataSettings(tagger, config.networks[tagger], tagger in config.reweighted_networks)
        data = Task(
            f"training data of {tagger}",
            "train",
            collect_training_data,
            data_settings,
            {"selection": selection, **self.embeddings.get(tagger, {})},
            is_cached=False,
        )
        tasks = {}
        for fold in config.list_folds(tagger):
            model_name = get_model_name(tagger, fold)
            name = f"train-{Path(model_name).stem}"
            settings = training.resolve_training(config, tagger, fold)
            tasks[name] = Task(name, "train", train_model, settings, {"data": data}, expected_outputs=[model_name])
        return tasks

    @property
    def all_models(self) -> dict[str, Task]:
        return {name: task for fold_tasks in self.models.values() for name, task in fold_tasks.items()}

    def _declare_scores(self, selection: Task, subdirectory: str = "", is_independent: bool = False) -> dict[str, Task]:
        embeddings = {} if subdirectory else self.embeddings
        return {
            tagger: Task(
                Path(subdirectory, f"score-{tagger}").as_posix(),
                "fit" if subdirectory else "score",
                score_candidates,
                ScoreSettings(tagger, subdirectory, is_independent),
                {"selection": selection, "models": fold_tasks, **embeddings.get(tagger, {})},
                is_incremental=True,
            )
            for tagger, fold_tasks in self.models.items()
        }

    def _declare_histograms(self, event_inputs: Mapping[str, Task], scores: Mapping[str, Task]) -> Task:
        used_scores = {name: scores[name] for name in self.config.network_columns}
        event_set = Task(
            "events to histogram",
            "histogram",
            events.build_event_set,
            self.event_settings,
            {**event_inputs, "scores": used_scores},
            is_cached=False,
        )
        return Task(
            "histogram",
            "histogram",
            histogram.fill_region_histograms,
            replace(histograms.resolve_histograms(self.config, self.inputs.notes), trial=self.trial),
            {"events": event_set, "coefficients": event_inputs["coefficients"]},
            expected_outputs=["yields.json"],
        )

    def _declare_evaluation(self, tagged_events: Task) -> Task:
        config = self.config
        settings = evaluate.EvaluationSettings(
            config.fit, config.seed, frozenset(filter(config.uses_truth, config.taggers))
        )
        inputs: dict[str, Task | dict[str, Task]] = {"events": tagged_events, "models": self.all_models}
        return Task("evaluate", "fit", evaluate.evaluate_taggers, settings, inputs)

    def _declare_fitted_events(self, tagged_events: Task) -> Task:
        """Return the task of the events without the signals that only a scan fits."""
        names = scan.list_unfitted_samples(self.config)
        if not names:
            return tagged_events
        return Task("fitted events", "fit", omit_samples, names, {"events": tagged_events}, is_cached=False)

    def _declare_fits(
        self, fitted_events: Task, scanned_events: Task, control_inputs: Mapping[str, Task]
    ) -> list[Task]:
        tasks = []
        for name, reference in FIT_METHODS.items():
            method = resolve_name(f"higgsjet.pipeline.fit_methods.{reference}")
            settings = method.resolve_settings(self.config)
            if settings is not None:
                task_settings = FitTaskSettings(name, method, settings)
                outputs = method.list_expected_outputs(self.config)
                inputs = {"events": scanned_events if name == "scan" else fitted_events}
                if name in ("search", "scan"):
                    inputs |= control_inputs
                tasks.append(Task(f"fit-{name}", "fit", run_fit_method, task_settings, inputs, outputs))
        return tasks

    def _declare_eft_coefficients(self, selection: Task) -> list[Task]:
        eft = self.config.eft
        if not eft:
            return []
        files = Task(
            "EFT files", "fit", eft_coefficients.list_eft_files, inputs={"selection": selection}, is_cached=False
        )
        thresholds = sorted({*eft.pt_edges, eft.boosted_pt})
        return [
            Task("eft-coefficients", "fit", eft_coefficients.compute_eft_coefficients, thresholds, {"files": files})
        ]

    def _declare_robustness(self, nominal_events: Task, column_inputs: Mapping[str, Task]) -> list[Task]:
        """Return a task for each condition, which measures the taggers on its own selection and scores."""
        config = self.config
        if not config.robustness:
            return []
        events_by_condition = {samples.NOMINAL_CONDITION: nominal_events}
        independent_conditions = {samples.VINCIA_CONDITION, *self.other_inputs}
        for condition, settings in samples.resolve_condition_selections(config, self.select_settings).items():
            events_by_condition[condition] = self._declare_condition_events(
                config, settings, self.files, condition in independent_conditions, column_inputs
            )
        for condition, inputs in self.other_inputs.items():
            settings = replace(samples.resolve_other_selection(inputs.config, condition), chunk_size=config.chunk_size)
            files = _declare_conversion(f"{settings.subdirectory}/convert", "fit", inputs)
            events_by_condition[condition] = self._declare_condition_events(inputs.config, settings, files, True, {})
        return [
            Task(
                f"{samples.get_condition_directory(condition)}/evaluate",
                "fit",
                evaluate.evaluate_condition,
                evaluate.ConditionSettings(
                    condition,
                    condition in independent_conditions,
                    config.robustness.efficiencies,
                    config.fit,
                    config.seed,
                ),
                {"events": condition_events, "nominal_events": nominal_events},
            )
            for condition, condition_events in events_by_condition.items()
        ]

    def _declare_condition_events(
        self,
        config: Config,
        settings: SelectSettings,
        files: Task,
        is_independent: bool,
        more_inputs: Mapping[str, Task],
    ) -> Task:
        prefix = f"{settings.subdirectory}/"
        select_task = Task(f"{prefix}select", "fit", select_samples, settings, {"files": files}, is_incremental=True)
        selection = _declare_normalisation(f"{prefix}normalise", "fit", config, settings, [select_task])
        scores = self._declare_scores(selection, settings.subdirectory, is_independent)
        inputs: dict[str, Task | dict[str, Task]] = {"selection": selection, "scores": scores, **more_inputs}
        return _declare_tagged_events(prefix, config, histograms.resolve_events(config), inputs)

    def _declare_studies(self, tagged_events: Task) -> Task:
        needs_particles = {
            name: FIGURES[name].particles for name in self.config.figure_names if name in explain.STUDIES
        }
        inputs: dict[str, Task | dict[str, Task]] = {"events": tagged_events, "models": self.all_models}
        return Task("explain", "explain", explain.write_studies, needs_particles, inputs, ["studies.npz"])

    def _declare_plots(self, selection: Task, region_histograms: Task, has_control_plots: bool) -> list[Task]:
        """Return the task of the control plots, if there are any, and then the task of the figures' metadata."""
        metadata = plots.resolve_plot_metadata(self.config)
        full_metadata = replace(metadata, config=to_yaml(self.config), versions=get_package_versions())
        inputs = {"selection": selection, "histograms": region_histograms}
        metadata_task = Task("describe", "report", report.write_plot_metadata, full_metadata, inputs)
        if not has_control_plots:
            return [metadata_task]
        return [Task("control", "report", report.draw_control_plots, metadata, inputs, ["control.html"]), metadata_task]

    def _declare_report(self, selection: Task, file_writers: list[Task], has_control_plots: bool) -> Task:
        figure_names = self.config.figure_names
        return Task(
            "report",
            "report",
            report.draw_report,
            report.ReportSettings(figure_names, has_control_plots),
            {"selection": selection, "file_writers": {task.name: task for task in file_writers}},
            ["report.html", *(f"figures/{name}.{suffix}" for name in figure_names for suffix in ("png", "pdf"))],
        )


def _compute_blinding_key(config: Config) -> str:
    """Return a hash of the blinding, for the name of a task that selects data after the select stage.

    Shards with another blinding then belong to no task, and are deleted even by a run that ends before that task.
    """
    region_blindings = {name: region.blind for name, region in config.regions.items() if region.blind is not None}
    return compute_digest(
        config.blinded_window, config.blinded_columns, sorted(config.regression_blindings), region_blindings
    )


def _declare_conversion(name: str, stage: Stage, inputs: CheckedInputs) -> Task:
    return Task(name, stage, convert_samples, samples.resolve_conversion(inputs.config, inputs.files), is_cached=False)


def _declare_normalisation(
    name: str, stage: Stage, config: Config, settings: SelectSettings, select_tasks: list[Task]
) -> Task:
    inputs = {"selections": {task.name: task for task in select_tasks}}
    return Task(
        name, stage, normalise_samples, samples.resolve_normalisation(config, settings), inputs, is_cached=False
    )


def _declare_tagged_events(
    prefix: str, config: Config, event_settings: EventSettings, inputs: Mapping[str, Task | Mapping[str, Task]]
) -> Task:
    event_set = Task(f"{prefix}events", "fit", events.build_event_set, event_settings, inputs, is_cached=False)
    tagger_settings = training.resolve_taggers(config)
    return Task(
        f"{prefix}tagged events",
        "fit",
        events.build_tagged_events,
        tagger_settings,
        {"events": event_set},
        is_cached=False,
    )
