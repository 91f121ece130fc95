"""The settings of the scan of the couplings."""

from pydantic import Field, NonNegativeFloat, PositiveFloat

from higgsjet.settings import Edges, Range, Settings


class LuminosityProjection(Settings):
    luminosity: PositiveFloat
    """The integrated luminosity, in fb⁻¹."""
    inclusive_error: PositiveFloat
    """The uncertainty on κt + κg that the inclusive Higgs rate will have at that luminosity."""


class EftSettings(Settings):
    projections: tuple[LuminosityProjection, ...] = Field(
        (
            LuminosityProjection(luminosity=300, inclusive_error=0.088),
            LuminosityProjection(luminosity=3000, inclusive_error=0.077),
        ),
        min_length=1,
    )
    """The data sets for which the couplings are scanned."""
    boosted_pt: PositiveFloat = 650.0
    """The paper's fit compares the inclusive Higgs rate with the rate above this jet pT, in GeV."""
    pt_edges: Edges = Field((450.0, 550.0, 650.0, 800.0), min_length=1)
    """The lower edges, in GeV, of a second fit in several pT bins. The last bin has no upper edge."""
    kappa_t: Range = (-0.5, 3.5)
    """The range of the scan in κt."""
    kappa_g: Range = (-2.5, 1.5)
    """The range of the scan in κg."""
    points: int = Field(161, ge=5, le=1001)
    """The number of points of the scan in each coupling."""
    spectrum_c_g: tuple[float, ...] = (-0.3, 0.3, 0.6)
    """The values of c_g in the figure of the pT spectrum."""


class InclusiveMeasurement(Settings):
    value: NonNegativeFloat
    """The measured inclusive gluon-fusion rate over the Standard Model's, which is (κt + κg)²."""
    error: PositiveFloat
    """The absolute uncertainty on that value, taken as Gaussian."""
