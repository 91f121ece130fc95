"""The settings that only `search.method: pass-fail` reads."""

from typing import Annotated

from pydantic import Field

from higgsjet.settings import Settings

Degree = Annotated[int, Field(ge=0, le=6)]


class PassFailSettings(Settings):
    efficiency: float = Field(0.01, gt=0, lt=1)
    """The fraction of QCD that passes the cut on a tagger that has no entry in `search.taggers`."""
    simulation_order: tuple[Degree, Degree] | None = None
    """The order in ρ and pT of the transfer factor that is fitted to simulated QCD; null chooses it by F-tests."""
    residual_order: tuple[Degree, Degree] | None = None
    """The order of the residual transfer factor that is fitted to the observations; null chooses it by F-tests."""
    min_order: tuple[Degree, Degree] = (4, 1)
    """The order at which the F-tests of the simulation's factor start or, without one, those of the residual factor.
    It is lower where few events pass. An F-test misses terms below the noise, and without them μ is biased."""
    f_test_p_value: float = Field(0.05, gt=0, lt=1)
    """An F-test raises an order, up to `search.order`, if its p-value is below this."""
