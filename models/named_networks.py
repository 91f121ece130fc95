"""The entries of `training.networks`: classifiers of several classes, on named features."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from higgsjet.analysis.features.raw_constituents import MAX_CONSTITUENTS, RAW_SHAPES
from higgsjet.errors import UserError
from higgsjet.models.named_features import FeatureSpec
from higgsjet.models.preprocessing import FeatureGroup, Scaling, read_preprocessing
from higgsjet.models.settings import NamedNetworkSettings
from higgsjet.models.taggers import Network

JETCLASS_FEATURES = (
    *("part_pt_log", "part_e_log", "part_logptrel", "part_logerel", "part_deltaR", "part_charge"),
    *("part_isChargedHadron", "part_isNeutralHadron", "part_isPhoton", "part_isElectron", "part_isMuon"),
    *("part_d0", "part_d0err", "part_dz", "part_dzerr", "part_deta", "part_dphi"),
)
"""The 17 features of the Particle Transformer's paper (arXiv:2202.03772)."""
MASK_FEATURE = "part_mask"
PARTICLE_INPUT = "particles"
JET_INPUT = "jet"
"""The two inputs of the built-in deep-sets network."""
BUILDERS = "higgsjet.models.networks.classifiers"


def _read_features(settings: NamedNetworkSettings) -> FeatureSpec:
    """Return the features that `settings` name, as inputs of a user's model."""
    if settings.preprocess:
        preprocessing = read_preprocessing(Path(settings.preprocess))
        spec = FeatureSpec.from_groups(preprocessing.groups, preprocessing.definitions, settings.particles)
    else:
        inputs = settings.inputs or {"features": JETCLASS_FEATURES, "mask": (MASK_FEATURE,)}
        groups = {name: FeatureGroup(var_names=list(features)) for name, features in inputs.items()}
        spec = FeatureSpec.from_groups(groups, {}, settings.particles)
    for name, group in spec.groups.items():
        if (group.var_length or 0) > MAX_CONSTITUENTS:
            raise UserError(f"{name} has {group.var_length} particles, and the limit is {MAX_CONSTITUENTS}")
    return spec


def _merge_groups(spec: FeatureSpec) -> FeatureSpec:
    """Return the features of `spec` as one input of the particles, led by their mask, and one of the jet."""
    particle_scalings = {MASK_FEATURE: Scaling()}
    jet_scalings: dict[str, Scaling] = {}
    for group in spec.groups.values():
        scalings = particle_scalings if group.var_length else jet_scalings
        for name in group.var_names:
            scaling = group.var_infos.get(name, Scaling()).model_copy(update={"pad": 0, "pad_mode": "constant"})
            scalings.setdefault(name, scaling)
    length = max(group.var_length or 0 for group in spec.groups.values())
    groups = {}
    if length:
        names = list(particle_scalings)
        groups[PARTICLE_INPUT] = FeatureGroup(var_names=names, var_infos=particle_scalings, var_length=length)
    if jet_scalings:
        groups[JET_INPUT] = FeatureGroup(var_names=list(jet_scalings), var_infos=jet_scalings)
    return FeatureSpec(groups=groups, definitions=spec.definitions)


def build_named_network(
    settings: NamedNetworkSettings, roles: Mapping[str, str], user_builder: Callable[..., Any] | None
) -> Network:
    """Return the network of `settings`. `roles` has each process's role, and `user_builder` is from its `python`."""
    classes = settings.classes or tuple(name for name, role in roles.items() if role in ("signal", "background"))
    common: dict[str, Any] = {
        "required_inputs": tuple(RAW_SHAPES),
        "classes": classes,
        "signal_classes": tuple(name for name in classes if roles.get(name) == "signal"),
    }
    if settings.architecture == "transformer":
        builder = f"{BUILDERS}:build_transformer"
        return Network(builder, section="transformer", optional_inputs=("track_summary",), **common)
    features = _read_features(settings)
    if user_builder:
        return Network(user_builder, features=features, **common)
    options = {"width": settings.width}
    return Network(f"{BUILDERS}:build_deep_sets", options=options, features=_merge_groups(features), **common)
