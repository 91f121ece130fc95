"""Datacards of small models."""

import numpy as np

from higgsjet.fits.core.combine import build_datacard
from higgsjet.fits.core.model import Channel, Model, Parameter, Process


def test_rate_parameters_are_in_the_order_of_the_model():
    factors = list("hgfedcba")
    processes = [Process("signal", np.ones(2), factors=["mu"]), Process("qcd", np.ones(2), factors=factors)]
    parameters = dict.fromkeys(["mu", *factors], Parameter(1.0, (0, 10)))
    model = Model([Channel("region", processes, np.ones(2))], "mu", parameters)
    lines = build_datacard(model, "card.shapes.root").text.splitlines()
    assert [line.split()[0] for line in lines if " rateParam " in line] == factors
