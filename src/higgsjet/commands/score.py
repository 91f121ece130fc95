"""The `score` command: a trained network on files outside its run."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import awkward as ak
import numpy as np

from higgsjet.analysis.features.raw_constituents import JET_AXIS
from higgsjet.analysis.features.scale_free import TRACK_SHAPES
from higgsjet.analysis.features.tensors import REGRESSED_MASS
from higgsjet.analysis.images import Shape
from higgsjet.analysis.jets.clustering import JetSettings
from higgsjet.analysis.selections.cuts import CUTS
from higgsjet.analysis.selections.double_b import DoubleBSelection
from higgsjet.commands.joined_table import LABELLED_JETS, SIMULATION, get_dataset_name, write_joined_table
from higgsjet.config import Config, load_config
from higgsjet.errors import UserError
from higgsjet.files import PathLike
from higgsjet.models.export import CARD_NAME, OUTPUT_NAME
from higgsjet.models.external import ExternalNetwork
from higgsjet.models.runtime import is_onnx, list_model_files, load_session
from higgsjet.models.scoring import ModelScorer, list_class_columns
from higgsjet.models.store import ModelCard, read_card
from higgsjet.pipeline.labelled_jets import drop_truth_b_tag
from higgsjet.processors.blinding import DataSettings
from higgsjet.processors.columns.user_functions import load_functions
from higgsjet.processors.execution.executor import Executor
from higgsjet.processors.expressions.settings import Definitions, ObjectConfig
from higgsjet.processors.file_requirements import check_requirements, describe_missing_triggers, plan_chunks
from higgsjet.processors.io.chunks import ChunkSpec
from higgsjet.processors.io.metadata import InputFile
from higgsjet.processors.jet_table import DATA
from higgsjet.processors.layouts.base import LABEL_PREFIX
from higgsjet.processors.score_table import ScoreProcessor, TableScorer
from higgsjet.processors.selection_plan import SelectionPlan
from higgsjet.settings import Range

DEFAULT_SELECTION = DoubleBSelection(jets=JetSettings(min_pt=200), b_tag=None, rho=None, max_n2=None)
"""The default for a network from elsewhere: each event's hardest jet above 200 GeV."""
logger = logging.getLogger(__name__)


class _Scoring(NamedTuple):
    """How one network is applied."""

    plan: SelectionPlan
    scorer: TableScorer
    files: Sequence[Path]
    blinded_window: Range
    inputs: Mapping[str, Sequence[str]]
    """The tensors that each file must give, by the tagger's name."""
    blinds_regressed_mass: bool = False
    has_classes: bool = False
    is_trained_here: bool = True


def _build_selection_plan(
    model: PathLike, card: ModelCard, functions_file: PathLike | None, era: str | None
) -> SelectionPlan:
    """Return the selection that a model was trained with. Raise `UserError` if code that it needs is missing."""
    cuts = card.get_cuts(era)
    for name in cuts.custom:
        if name not in CUTS:
            raise UserError(f"{model} was trained after the cut '{name}': add it with higgsjet.extend.add_cut")
    functions = load_functions(str(functions_file)) if functions_file else {}
    entries = card.era_definitions.get(era or "", card.definitions)
    if entries.files:
        raise UserError(f"{model} selects events with the file of {entries.files[0]}, which a model does not carry")
    objects = {name: ObjectConfig.model_validate(entry) for name, entry in entries.objects.items()}
    for name in card.functions:
        if name in (*cuts.windows, *card.masses, *entries.functions) and name not in functions:
            raise UserError(f"{model} needs the column '{name}': give the file that defines it with --python")
    custom_cuts = {name: CUTS[name] for name in cuts.custom}
    return SelectionPlan(
        card.selection,
        cuts,
        custom_cuts,
        definitions=Definitions(objects, entries.candidates, entries.columns),
        region_min_pt=entries.min_pt,
        blinded_columns=tuple(name for name in card.masses if name != REGRESSED_MASS),
        functions=functions,
        tensors=None if custom_cuts else frozenset(card.images),
        smears_missing_pt=card.missing_pt == "smeared",
    )


def _validate_inputs(
    model: PathLike, scoring: _Scoring, plans: Mapping[str, SelectionPlan], input_files: list[InputFile]
) -> None:
    """Raise `UserError` unless the model and its selection can use every file, and warn of missing triggers."""
    if not input_files[0].entries:
        raise UserError(f"{input_files[0].path} holds no events")
    for file in input_files:
        dataset_name = get_dataset_name(file)
        if scoring.plan.selection.uses_truth and dataset_name == DATA:
            raise UserError(
                f"{file.path} is collision data, and {model} was trained behind the truth's b-tag: train one with "
                "selection.b_tag.branch, or with selection.b_tag null"
                if scoring.is_trained_here
                else f"{file.path} is collision data: set selection.b_tag.branch in --config, or selection.b_tag null"
            )
        check_requirements(plans[dataset_name], [file], scoring.inputs)
    for warning in describe_missing_triggers(plans[SIMULATION], input_files, "files"):
        logger.warning("%s", warning)


def _run_trained_model(scorer: ModelScorer, columns: Mapping[str, Any], _: object) -> dict[str, np.ndarray]:
    return scorer(ak.Array({name: columns[name] for name in dict.fromkeys(["msd", *scorer.columns])}), SIMULATION)


def _resolve_trained_model(model: PathLike, python: PathLike | None, era: str | None) -> _Scoring:
    """Return the scoring of a model that has a card."""
    card = read_card(Path(model))
    model_path = Path(model).resolve()
    features = card.features
    class_columns = list_class_columns(OUTPUT_NAME, card.classes)
    scorer = ModelScorer(model_path, features.columns if features else card.images, features, class_columns)
    return _Scoring(
        plan=_build_selection_plan(model, card, python, era),
        scorer=partial(_run_trained_model, scorer),
        files=list_model_files(model_path) if is_onnx(model_path) else [model_path],
        blinded_window=card.blinded,
        inputs={card.tagger: [*card.images, *(TRACK_SHAPES if features and features.uses_tracks else ())]},
        blinds_regressed_mass=REGRESSED_MASS in card.masses,
        has_classes=bool(card.classes),
    )


def _run_external_network(
    network: ExternalNetwork,
    shapes: Mapping[str, Shape],
    columns: Mapping[str, Any],
    get_column: Callable[[str], np.ndarray],
) -> dict[str, np.ndarray]:
    return network.compute_class_columns(columns, get_column, shapes) if len(columns["pt"]) else {}


def _find_network(model: PathLike, preprocess: PathLike | None, config: Config) -> ExternalNetwork:
    """Return the network with `preprocess`, or else the first entry of the config's `onnx` that has its file."""
    model_path = Path(model).resolve()
    if preprocess:
        return ExternalNetwork(file=str(model_path), preprocess=str(Path(preprocess).resolve()))
    for network in config.onnx.values():
        if Path(network.file).resolve() == model_path:
            return network
    raise UserError(
        f"{model} is not from higgsjet export: give its features with --preprocess, or name it under onnx in a --config"
    )


def _resolve_external_network(
    model: PathLike, preprocess: PathLike | None, config_name: PathLike | None, era: str | None
) -> _Scoring:
    """Return the scoring of an ONNX network from elsewhere, with the config's selection or `DEFAULT_SELECTION`."""
    config = load_config(config_name) if config_name else Config()
    network = _find_network(model, preprocess, config)
    if era not in config.era_names and (era or len(config.eras) > 1):
        raise UserError(f"--era must be one of the eras of --config: {', '.join(config.eras) or 'it has none'}")
    era = era or config.era_names[0]
    selection = config.selection if config_name else DEFAULT_SELECTION
    cuts = config.get_era_conditions(era).cuts
    purpose = f"the network {model}"
    plan = SelectionPlan(
        selection,
        cuts,
        {name: CUTS[name] for name in cuts.custom},
        definitions=replace(config.get_definitions(era), external_columns=()),
        blinded_columns=tuple(name for name in config.blinded_columns if name not in config.post_selection_columns),
        functions=config.functions,
        columns=dict.fromkeys(network.list_input_columns(selection.input_shapes), purpose),
        networks={purpose: network},
        tensors=frozenset([JET_AXIS]),
    )
    scorer = partial(_run_external_network, network, selection.input_shapes)
    inputs = {str(model): list(TRACK_SHAPES)} if network.uses_tracks(selection.input_shapes) else {}
    return _Scoring(
        plan, scorer, network.files, config.widest_blinded_window, inputs, has_classes=True, is_trained_here=False
    )


def _split_file(plans: Mapping[str, SelectionPlan], dataset_name: str, file: InputFile) -> list[ChunkSpec]:
    """Return the chunks of `file`, which also read the flag of each class of labelled jets that it holds."""
    flags = {LABEL_PREFIX + labels[0] for labels in file.classes or () if labels}
    chunks = plan_chunks(plans[dataset_name], dataset_name, file, None, keep_empty_files=True)
    return [replace(chunk, branches=tuple(sorted({*chunk.branches, *flags}))) for chunk in chunks]


def score(
    model: PathLike,
    files: Sequence[PathLike],
    out: PathLike,
    *,
    unblind: bool = False,
    python: PathLike | None = None,
    era: str | None = None,
    preprocess: PathLike | None = None,
    config: PathLike | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> int:
    """Write a table with a network's score for each event that passes the selection that it was trained with.

    A network that regresses the mass adds the column `regressed_mass`. One with classes, or from elsewhere, adds
    `score_CLASS` for each of its outputs, a labelled jet's `label`, and the `file`.

    Args:
        model: A `.keras` file from a run's `models` directory, its ONNX export, or an ONNX network from elsewhere.
        files: Paths, URLs, directories, glob patterns, or text files that list them.
        out: The Parquet file to write.
        unblind: Whether to keep the data in the window that the model's run blinded.
        python: The file with any functions that the model's cuts name. A model carries no code.
        era: The era whose cuts to apply. It is required if the eras of the model's run have different cuts.
        preprocess: For a network from elsewhere, weaver's preprocess.json or data config.
        config: For a network from elsewhere, a config with the selection and the blinding, and optionally with the
            network under `onnx`. The default selects each event's hardest jet above 200 GeV.
        workers: The number of local worker processes. None is one for each core.
        scheduler: The address of a Dask scheduler to use instead.

    Returns:
        The number of rows.

    Examples:
        >>> score("runs/mine/models/lund-cnn.keras", ["higgs.root"], "scores.parquet") > 300
        True
    """
    is_external = is_onnx(Path(model)) and CARD_NAME not in load_session(model).metadata
    if is_external and python:
        raise UserError(f"--python is for a model from a run, and {model} is from elsewhere: use --config")
    if not is_external and (preprocess or config):
        raise UserError(f"{model} has its own features and selection, so --preprocess and --config don't apply")
    scoring = (
        _resolve_external_network(model, preprocess, config, era)
        if is_external
        else _resolve_trained_model(model, python, era)
    )
    blinding = DataSettings(window=scoring.blinded_window, unblind=unblind)
    plan = scoring.plan
    plans = {SIMULATION: plan, LABELLED_JETS: plan, DATA: replace(plan, data_settings=blinding)}
    if is_external:
        plans[LABELLED_JETS] = replace(plan, selection=drop_truth_b_tag(plan.selection))
    # The selection can't blind a regressed mass, which exists only once the network has run.
    regressed_mass_blinding = {DATA: blinding} if scoring.blinds_regressed_mass else {}
    executor = Executor(workers, scheduler)
    executor.register_input_files([*scoring.files, *plan.files])
    return write_joined_table(
        files,
        out,
        progress_label="score",
        executor=executor,
        blinding=blinding,
        validate_inputs=partial(_validate_inputs, model, scoring, plans),
        split_file=partial(_split_file, plans),
        build_processor=partial(ScoreProcessor, plans, scoring.scorer, regressed_mass_blinding, scoring.has_classes),
    )
