"""The settings of the tasks that train and evaluate taggers."""

import re
from collections.abc import Iterable

from higgsjet.analysis.features.tensors import REGRESSED_MASS
from higgsjet.config import Config
from higgsjet.fingerprint import compute_checksum
from higgsjet.models.backend_choice import get_backend_name
from higgsjet.models.cross_validation import TaggerScore
from higgsjet.models.pretrained import load_pretrained, locate_weights
from higgsjet.models.settings import Fold, TransformerSettings
from higgsjet.models.store import CardDefinitions, ModelCard
from higgsjet.models.taggers import Observable
from higgsjet.pipeline.tagged_events import TaggerSettings
from higgsjet.pipeline.tasks.embed import EmbeddingSettings
from higgsjet.pipeline.tasks.train import TrainSettings, ValidationGainSettings
from higgsjet.processors.columns.names import get_canonical_name
from higgsjet.results import History

NAME_PATTERN = re.compile(r"[^\W\d]\w*")


def _list_used_names(config: Config, era: str, masses: Iterable[str]) -> set[str]:
    """Return every name in the candidates, cuts and `masses` of `era`, and in the definitions of those names."""
    definitions = config.get_definitions(era)
    cuts = config.get_era_conditions(era).cuts
    texts = [*definitions.candidates.values(), *cuts.windows, *cuts.expressions, *masses]
    names: set[str] = set()
    while texts:
        for name in set(NAME_PATTERN.findall(texts.pop())) - names:
            names.add(name)
            if name in definitions.columns:
                texts.append(definitions.columns[name])
            if name in definitions.objects:
                entry = definitions.objects[name]
                texts += [entry.source, entry.cut or "", entry.sort_by or "", *entry.clean, *entry.columns.values()]
    return names


def _build_card_definitions(config: Config, sample: str, used_names: set[str]) -> CardDefinitions:
    """Return only the definitions of `used_names` in the era of `sample`, so that editing another does not retrain."""
    plan = config.build_selection_plan(sample)
    definitions = plan.definitions
    return CardDefinitions(
        objects={name: entry.model_dump() for name, entry in definitions.objects.items() if name in used_names},
        candidates=dict(definitions.candidates),
        columns={name: text for name, text in definitions.columns.items() if name in used_names},
        min_pt=plan.region_min_pt,
        functions=tuple(sorted(used_names & config.functions.keys())),
        files=tuple(name for name in (*definitions.lookups, *config.onnx) if name in used_names),
    )


def _build_card(config: Config, tagger: str, fold: Fold) -> ModelCard:
    """Return all that the `score` command needs to select and blind events as this run does."""
    samples_by_era = {config.get_era(sample): sample for sample in config.samples}
    era_cuts = {era: config.get_era_conditions(era).cuts for era in config.eras if era in samples_by_era}
    all_cuts = list(era_cuts.values()) or [config.cuts]
    has_common_cuts = all(cuts == all_cuts[0] for cuts in all_cuts)
    regressed_masses = [REGRESSED_MASS] if config.networks[tagger].regresses_mass else []
    masses = tuple(
        name for name in config.blinded_columns if name not in config.post_selection_columns or name in regressed_masses
    )
    definitions = {
        era: _build_card_definitions(config, sample, _list_used_names(config, era, masses))
        for era, sample in sorted(samples_by_era.items())
    }
    return ModelCard(
        tagger=tagger,
        images=(),
        features=config.networks[tagger].features,
        classes=config.networks[tagger].classes,
        selection=config.selection,
        cuts=all_cuts[0] if has_common_cuts else config.cuts,
        era_cuts=era_cuts,
        definitions=next(iter(definitions.values())),
        era_definitions={era: definitions[era] for era in era_cuts},
        missing_pt="smeared",
        blinded=config.widest_blinded_window,
        masses=masses,
        functions=tuple(sorted({name for entries in definitions.values() for name in entries.functions})),
        fold=fold,
        history=History(),
    )


def _check_pretrained_weights(transformer: TransformerSettings) -> str | None:
    """Return the checksum of the pretrained weights, if there are any. Raise `UserError` if they are unusable."""
    if not transformer.pretrained:
        return None
    load_pretrained(transformer)
    return compute_checksum(locate_weights(transformer.pretrained))


def resolve_embedding(config: Config, tagger: str) -> EmbeddingSettings | None:
    """Return the settings for the embeddings of `tagger`, or None unless it is a frozen transformer."""
    network = config.networks[tagger]
    transformer = config.training.resolve_section(network.section).transformer
    if not transformer.freeze:
        return None
    return EmbeddingSettings(tagger, network, transformer, _check_pretrained_weights(transformer))


def resolve_training(config: Config, tagger: str, fold: Fold) -> TrainSettings:
    """Return the settings for one fold of one network, without anything that concerns only other networks."""
    get_backend_name()  # raises before the run starts
    network = config.networks[tagger]
    training = config.training.resolve_section(network.section)
    reweighting = None
    if tagger in config.reweighted_networks:
        reweighting = config.training.reweighting.model_copy(update={"taggers": ()})
    validation_gain = None
    if config.normalised:
        mass_column = "msd" if config.fit.mass in config.post_selection_columns else get_canonical_name(config.fit.mass)
        validation_gain = ValidationGainSettings(config.fit, mass_column, training.stop_on == "significance")
    card = _build_card(config, tagger, fold)
    checksum = _check_pretrained_weights(training.transformer)
    seed = config.seed if config.training.seed is None else config.training.seed
    return TrainSettings(network, card, training, reweighting, validation_gain, seed, checksum)


def resolve_taggers(config: Config) -> TaggerSettings:
    scores = {}
    for name in config.taggers:
        tagger = config.get_tagger(name)
        scores[name] = TaggerScore(name, tagger if isinstance(tagger, Observable) else None)
    return TaggerSettings(
        scores=scores,
        folds={name: config.list_folds(name) for name in config.taggers},
        signal_regions=config.list_regions("signal"),
        mass_column=config.fit.mass,
        other_columns=config.blinded_columns,
        requires_both_classes=config.has_fit,
    )
