"""Your own cuts and taggers. Add them in a script, name them in a config, and call `higgsjet.pipeline.run`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pydantic import TypeAdapter, ValidationError

from higgsjet.analysis.images import Shape
from higgsjet.analysis.selections.cuts import CUTS, Cut
from higgsjet.errors import UserError
from higgsjet.models.taggers import TAGGERS, Network
from higgsjet.processors.columns.names import RESERVED, is_score
from higgsjet.processors.columns.user_functions import describe_failure
from higgsjet.processors.user_code.callables import RegisteredFunction
from higgsjet.reserved_names import BASELINE
from higgsjet.settings import Name

_BUILT_IN_NAMES = frozenset([*TAGGERS, *RESERVED, BASELINE])


class _RegisteredBuilder(RegisteredFunction):
    """A tagger's `build`, whose errors are reported in one line."""

    def __call__(self, *arguments: Any) -> Any:
        try:
            return super().__call__(*arguments)
        except (Exception, SystemExit) as error:
            raise UserError(f"a tagger's build function fails in {describe_failure(error)}") from None


def add_cut(name: str, passes: Cut) -> None:
    """Register a cut that a config can name under `cuts.custom`.

    Args:
        name: The cut's name in the config and in the cutflow.
        passes: A function of the candidates, an awkward array, that returns true for each one to keep.

    Examples:
        >>> add_cut("central", lambda jets: abs(jets.eta) < 1.5)
    """
    CUTS[name] = RegisteredFunction(passes)


def add_tagger(name: str, build: Callable[[Mapping[str, Shape]], Any], inputs: Sequence[str]) -> None:
    """Register a network that a config can name under `taggers`.

    Args:
        name: The tagger's name in the config, the tables and the figures.
        build: A function of the inputs' shapes by name. It returns a Keras model that takes a dictionary of those
            inputs, and outputs the probability of signal or its logit.
        inputs: The names of the images and point sets that the network reads.

    Examples:
        >>> def build(shapes):
        ...     import keras
        ...
        ...     summary = keras.Input(shapes["jet_summary"], name="jet_summary")
        ...     score = keras.layers.Dense(1, "sigmoid")(keras.layers.Flatten()(summary))
        ...     return keras.Model({"jet_summary": summary}, score)
        >>> add_tagger("linear", build, ["jet_summary"])
    """
    try:
        TypeAdapter(Name).validate_python(name)
    except ValidationError:
        raise UserError(f"a tagger's name must consist of letters, digits, - and _, not {name!r}") from None
    if name in _BUILT_IN_NAMES or is_score(name):
        raise UserError(f"the name {name} is taken by a built-in tagger or column")
    input_names = (inputs,) if isinstance(inputs, str) else tuple(inputs)
    TAGGERS[name] = Network(_RegisteredBuilder(build), input_names)
