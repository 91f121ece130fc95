"""`Likelihood` compared with pyhf, on random workspaces with every modifier and parameter setting."""

import numpy as np
import pyhf
import pytest
from iminuit import Minuit
from numpy.testing import assert_allclose

from higgsjet.errors import UserError
from higgsjet.fits.core.model import Channel, Model, Process
from higgsjet.fits.likelihood import Likelihood


class WorkspaceGenerator:
    """A generator of one random workspace."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.parameter_settings = {"mu": {"bounds": [[-5, 20]], "inits": [self.rng.uniform(0.5, 2)]}}
        channel_names = self.rng.permutation(list("abc"))
        self.bin_counts = dict(zip(channel_names, self.rng.integers(1, 5, self.rng.integers(1, 4)), strict=False))
        self.has_shared_staterror = self.rng.random() < 0.3

    def generate_workspace(self):
        channels = []
        for channel in self.bin_counts:
            # The first channel has every sample, so that the parameter of interest exists.
            optional_names = [name for name in ("signal", "top") if self.rng.random() < 0.8 or not channels]
            samples = [self._generate_sample(channel, name) for name in ["qcd", *optional_names]]
            channels.append({"name": str(channel), "samples": samples})
        observations = []
        for channel in channels:
            total = np.sum([sample["data"] for sample in channel["samples"]], axis=0)
            observations.append({"name": channel["name"], "data": self.rng.poisson(total).tolist()})
        parameters = [{"name": name} | settings for name, settings in self.parameter_settings.items()]
        return {
            "version": "1.0.0",
            "channels": channels,
            "observations": observations,
            "measurements": [{"name": "random", "config": {"poi": "mu", "parameters": parameters}}],
        }

    def _generate_sample(self, channel, sample_name):
        rng = self.rng
        bin_count = self.bin_counts[channel]
        yields = rng.uniform(20, 200, bin_count) * ((rng.random(bin_count) < 0.8) | (sample_name == "qcd"))
        errors = (np.sqrt(yields) * rng.random(bin_count) * (rng.random(bin_count) < 0.8)).tolist()
        candidates = self._generate_candidate_modifiers(channel, sample_name, yields, errors)
        modifiers = [modifier for modifier in candidates if rng.random() < 0.45]
        if sample_name == "signal":
            modifiers.append(("mu", "normfactor", None))
        if self.has_shared_staterror and sample_name == "qcd":
            modifiers.append(("errors", "staterror", errors))
        for name, kind, _ in modifiers:
            self._generate_parameter_settings(name, kind, bin_count)
        return {
            "name": sample_name,
            "data": yields.tolist(),
            "modifiers": [{"name": name, "type": kind, "data": data} for name, kind, data in modifiers],
        }

    def _generate_candidate_modifiers(self, channel, sample_name, yields, errors):
        """Return (name, type, data) of modifiers of every type. `k` is repeated, and `y` is a rate and a shape."""
        rng = self.rng
        modifiers = [(name, "normfactor", None) for name in ("k", "l", "k")]
        modifiers.append(("lumi", "lumi", None))
        for name in "x", "y":
            modifiers.append((name, "normsys", {"hi": rng.uniform(0.7, 1.6), "lo": rng.uniform(0.6, 1.3)}))
        for name in "y", "z":
            up, down = (yields * rng.uniform(0.85, 1.15, (2, len(yields)))).tolist()
            modifiers.append((name, "histosys", {"hi_data": up, "lo_data": down}))
        modifiers.append((f"own {channel} {sample_name}", "shapesys", errors))
        modifiers += [(f"free {len(yields)} {index}", "shapefactor", None) for index in range(2)]
        if not self.has_shared_staterror:
            modifiers.append((f"errors {channel}", "staterror", errors))
        return modifiers

    def _generate_parameter_settings(self, name, kind, bin_count):
        """Override pyhf's defaults for the parameter `name`, with some probability."""
        rng = self.rng
        settings = self.parameter_settings
        centres, widths, _ = rng.uniform(0.8, 1.2, (3, bin_count))
        if kind == "lumi":
            settings[name] = {"inits": [1.0], "bounds": [[0.5, 1.5]], "auxdata": [1.02], "sigmas": [0.03]}
        elif name in ("l", "z") and rng.random() < 0.5:
            settings[name] = {"inits": [0.7], "fixed": True}
        elif name == "x" and rng.random() < 0.5:
            settings[name] = {"auxdata": [0.4], "bounds": [[-2, 3]]}
        elif kind == "shapesys" and rng.random() < 0.3:
            settings[name] = {"auxdata": (50 * centres).tolist(), "factors": (50 * widths).tolist()}
        elif kind == "staterror" and not self.has_shared_staterror and rng.random() < 0.3:
            settings[name] = {"auxdata": centres.tolist(), "sigmas": (widths / 10).tolist(), "fixed": False}


def build_model_pair(seed):
    """Return a random workspace's `Likelihood`, its pyhf model, each pyhf parameter's index, and pyhf's −2 ln L."""
    spec = WorkspaceGenerator(seed).generate_workspace()
    likelihood = Likelihood(spec)
    workspace = pyhf.Workspace(spec)
    pyhf_model = workspace.model()
    indices = np.arange(likelihood.parameter_count)
    pyhf_order = np.concatenate([indices[likelihood.index[name]] for name in pyhf_model.config.par_order])
    data = workspace.data(pyhf_model)
    return likelihood, pyhf_model, pyhf_order, lambda values: -2 * pyhf_model.logpdf(values, data)[0]


@pytest.mark.parametrize("seed", range(40))
def test_settings_yields_and_deviance_equal_pyhf(seed):
    likelihood, pyhf_model, pyhf_order, compute_twice_nll = build_model_pair(seed)
    config = pyhf_model.config
    parameter_count = likelihood.parameter_count
    assert sorted(pyhf_order) == list(range(parameter_count))
    assert likelihood.start[pyhf_order].tolist() == config.suggested_init()
    assert likelihood.fixed[pyhf_order].tolist() == config.suggested_fixed()
    assert_allclose(likelihood.bounds[pyhf_order], config.suggested_bounds(), atol=1e-7)

    rng = np.random.default_rng(seed)
    can_be_negative = likelihood.bounds[:, 0] < 0
    offsets = []
    for _ in range(4):
        values = np.where(can_be_negative, rng.uniform(-2, 2, parameter_count), rng.uniform(0.7, 1.3, parameter_count))
        values[likelihood.at("mu")] = rng.choice([0, 1.5])
        pyhf_yields = pyhf_model.expected_actualdata(values[pyhf_order])
        expected = np.concatenate([pyhf_yields[config.channel_slices[channel]] for channel in likelihood.bins])
        actual = likelihood.compute_expected(values)
        assert_allclose(actual, expected, rtol=1e-10)
        assert_allclose(likelihood.compute_sample_yields(values).sum(axis=0), actual)
        offsets.append(likelihood.compute_deviance(values, likelihood.data) - compute_twice_nll(values[pyhf_order]))

        step = 1e-6 * rng.normal(size=parameter_count)
        finite_difference = likelihood.compute_expected(values + step) - likelihood.compute_expected(values - step)
        assert_allclose(2 * step @ likelihood.compute_jacobian(values), finite_difference, rtol=1e-5, atol=1e-11)
    assert np.ptp(offsets) < 1e-6


@pytest.mark.parametrize("seed", range(8))
def test_minuit_finds_no_lower_minimum_of_pyhf_likelihood(seed):
    likelihood, pyhf_model, pyhf_order, compute_twice_nll = build_model_pair(seed)
    best_values = likelihood.fit(likelihood.data).values[pyhf_order]
    minuit = Minuit(compute_twice_nll, best_values)
    minuit.limits = pyhf_model.config.suggested_bounds()
    minuit.fixed = pyhf_model.config.suggested_fixed()
    minuit.strategy = 0
    assert minuit.migrad(ncall=400, iterate=1).fval > compute_twice_nll(best_values) - 1e-3


def test_rejects_name_shared_by_two_modifier_types_as_pyhf_does():
    process = Process("signal", np.ones(2), factors=["mu"], rates={"mu": (1.1, 0.9)})
    spec = Model([Channel("one", [process], np.ones(2))], "mu").build_workspace()
    with pytest.raises(pyhf.exceptions.InvalidNameReuse):
        pyhf.Workspace(spec).model()
    with pytest.raises(UserError, match="can't be shared"):
        Likelihood(spec)
