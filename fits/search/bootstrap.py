"""Bootstrap replicas of the simulation.

Bins share no events, so a replica can be drawn from each bin's yield and variance, without the events themselves.
"""

from dataclasses import replace

import numpy as np

from higgsjet.fits.search.category_inputs import CategoryInputs
from higgsjet.fits.search.templates import Template, safe_divide

MAX_EFFECTIVE_EVENTS = 1e12
"""The cap on a bin's effective events, which keeps them in the range of numpy's Poisson sampler."""


def resample_inputs(inputs: CategoryInputs, rng: np.random.Generator) -> CategoryInputs:
    """Return a bootstrap replica of the simulated QCD and the signals. The other processes stay as they are."""
    simulated_qcd = _resample_template(inputs.simulated_qcd, rng)
    templates = {
        process: _resample_template(template, rng) if template.is_signal else template
        for process, template in inputs.templates.items()
    }
    return replace(inputs, simulated_qcd=simulated_qcd, templates=templates)


def _resample_template(template: Template, rng: np.random.Generator) -> Template:
    """Return `template` with each bin's effective events drawn again from a Poisson distribution."""
    event_counts = safe_divide(template.yields**2, template.variance, 0).clip(max=MAX_EFFECTIVE_EVENTS)
    return template.replace_yields(template.yields * safe_divide(rng.poisson(event_counts), event_counts))
