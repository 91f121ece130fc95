"""The kinds of fit. A new one is a file in this package and a line in `FIT_METHODS`."""

FIT_METHODS = {
    "search": "search:BandSearch",
    "template_fit": "template_fit:TemplateFit",
    "calibration": "calibration:Calibration",
    "scan": "scan:HypothesisScan",
    "couplings": "couplings:CouplingScan",
    "mass": "mass_fit:MassFit",
}
"""Each method's module in this package and its subclass of `FitMethod`, in the order in which they run."""
