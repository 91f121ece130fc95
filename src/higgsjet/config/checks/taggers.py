"""Checks of `taggers` and `figures`, and of the settings that refer to them."""

from higgsjet.analysis.substructure.measure import SIGNAL_SIGNS
from higgsjet.config.checks.names import check_names
from higgsjet.config.queries import UncheckedConfig
from higgsjet.models.settings import MAX_CLASSES
from higgsjet.models.taggers import TAGGERS, Network
from higgsjet.processors.columns.names import is_score
from higgsjet.report.catalogue import FIGURES


def check_taggers_and_figures(config: UncheckedConfig) -> None:
    """Raise ValueError if a tagger or figure is unknown, or needs something that the config does not have."""
    _check_listed_names(config)
    _check_named_networks(config)
    _check_network_requirements(config)
    for figure in config.figures or ():
        requirement = config.find_missing_requirement(figure)
        if requirement:
            raise ValueError(f"figures: {figure} needs {requirement}")


def check_tagger_names(config: UncheckedConfig) -> None:
    available_taggers = [*config.all_taggers, *config.functions, *config.onnx, *config.columns, *SIGNAL_SIGNS]
    available_taggers += filter(is_score, config.taggers)
    check_names("taggers", "tagger", config.taggers, available_taggers)


def _check_listed_names(config: UncheckedConfig) -> None:
    tagger_names = [*TAGGERS, *config.taggers]
    k_fold_taggers = () if isinstance(config.k_fold, bool) else config.k_fold
    check_names("k_fold", "tagger", k_fold_taggers, tagger_names)
    check_names("figures", "figure", config.figures or (), FIGURES)
    check_names("style.processes", "process", config.style.processes, config.roles)
    check_names("style.taggers", "tagger", config.style.taggers, tagger_names)
    for name in k_fold_taggers:
        if name not in config.taggers:
            raise ValueError(f"k_fold: {name} is not among the taggers")
    if config.k_fold and config.training.file_sets:
        raise ValueError("k_fold: every event would test, but training has fixed files: remove one of the two")
    network_names = [name for name, tagger in TAGGERS.items() if isinstance(tagger, Network)]
    check_names("training.reweighting.taggers", "network", config.training.reweighting.taggers, network_names)


def _check_named_networks(config: UncheckedConfig) -> None:
    """Raise ValueError unless each entry of `training.networks` is a tagger, with signal and background classes."""
    roles = config.process_roles
    available_classes = [name for name, role in roles.items() if role in ("signal", "background")]
    for name in config.training.networks:
        key = f"training.networks.{name}"
        if name not in config.taggers:
            raise ValueError(f"{key}: list it under taggers, or remove it")
        classes = config.networks[name].classes
        check_names(f"{key}.classes", "signal or background process", classes, available_classes)
        if len({roles[process] for process in classes}) < 2:
            raise ValueError(f"{key}.classes: {', '.join(classes)} must include a signal and a background")
        if len(classes) > MAX_CLASSES:
            raise ValueError(f"{key}.classes: there are {len(classes)}, and the limit is {MAX_CLASSES}")


def _check_network_requirements(config: UncheckedConfig) -> None:
    for name, network in config.networks.items():
        if network.regresses_mass and not config.list_samples("training"):
            raise ValueError(f"samples: {name} trains on signals of many masses: add singlet-bb: {{role: training}}")
        missing_inputs = set(network.required_inputs) - set(config.selection.input_shapes)
        if missing_inputs:
            raise ValueError(
                f"taggers: {name} reads {min(missing_inputs)}, which a {config.selection.kind} selection lacks"
            )
