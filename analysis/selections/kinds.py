"""The union of all selections, which a config distinguishes by `kind`."""

from typing import Annotated, Any

from pydantic import Discriminator, Tag

from higgsjet.analysis.selections.double_b import DoubleBPreselection, DoubleBSelection
from higgsjet.analysis.selections.z_jet import ZJetPreselection, ZJetSelection


def _get_kind(value: Any) -> str:
    """Return the `kind` of a selection, which pydantic passes as a dict or as an instance."""
    return str(value.get("kind", "double-b") if isinstance(value, dict) else getattr(value, "kind", "double-b"))


Preselection = DoubleBPreselection | ZJetPreselection
"""The cuts that a simulated sample is filtered on. Changing any other cut keeps the sample."""

Selection = Annotated[
    Annotated[DoubleBSelection, Tag("double-b")] | Annotated[ZJetSelection, Tag("z-jet")],
    Discriminator(_get_kind, custom_error_type="value_kind", custom_error_message="kind must be double-b or z-jet"),
]
