"""The band fit of `against_rhalphalib.py`, in rhalphalib. It does not import higgsjet.

OTHER_PYTHON benchmarks/rhalphalib_fit.py INPUT.npz OUTPUT.json
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import rhalphalib as rl
import ROOT
from scipy.special import ndtri
from scipy.stats import truncnorm

# These equal higgsjet's.
PT_CENTRE_FRACTION = 0.3
SHIFT_PRIOR_WIDTH = 0.1
TRANSFER_ORDER = (2, 1)

MINUIT_TOLERANCE = 0.01
"""RooFit's default of 1 stops up to 0.04 standard deviations from the minimum."""


def scale_to_unit_range(values):
    return (values - values.min()) / np.ptp(values)


def compute_scaled_coordinates(pt_edges, mass_edges):
    """Return ρ and ln pT of each (pT, mass) cell, scaled to [0, 1]."""
    lower_edges = pt_edges[:-1]
    pt_centres = lower_edges + PT_CENTRE_FRACTION * np.minimum(np.diff(pt_edges), lower_edges)
    pt, mass = np.meshgrid(pt_centres, (mass_edges[1:] + mass_edges[:-1]) / 2, indexing="ij")
    return scale_to_unit_range(2 * np.log(mass / pt)), scale_to_unit_range(np.log(pt))


def compute_mean_scores(qcd):
    """Return the mean of a unit Gaussian score in each (band, pT, mass) bin, if the bands hold the yields `qcd`."""
    cumulative = np.cumsum([np.zeros_like(qcd[0]), *qcd], axis=0)
    edges = ndtri(cumulative / cumulative[-1])
    return truncnorm.mean(edges[:-1], edges[1:])


def build_model(inputs):
    """Return the rhalphalib model, and its parameters for the shift of the score in each mass bin."""
    data = inputs["data"]
    signal = inputs["signal"]
    qcd_estimate = inputs["qcd_estimate"]
    mass_edges = inputs["mass_edges"]
    band_count, pt_bin_count, mass_bin_count = data.shape
    scaled_rho, scaled_log_pt = compute_scaled_coordinates(inputs["pt_edges"], mass_edges)
    mean_scores = compute_mean_scores(qcd_estimate)

    model = rl.Model("bands")
    observable = rl.Observable("msd", mass_edges)
    mu = rl.IndependentParameter("mu", 1, -20, 20)
    shifts = np.array([rl.IndependentParameter(f"shift{j}", 0, -5, 5) for j in range(mass_bin_count)])
    qcd_parameters = np.empty((pt_bin_count, mass_bin_count), object)
    for i, j in np.ndindex(qcd_parameters.shape):
        qcd_parameters[i, j] = rl.IndependentParameter(f"qcd{i}x{j}", 0, -50, 50)
    loosest_qcd = data[0] * (1 + 1 / np.sqrt(data[0])) ** qcd_parameters

    for band in range(band_count):
        transfer_factor = np.ones(scaled_rho.shape)
        if band > 0:
            polynomial = rl.BasisPoly(f"tf{band}", TRANSFER_ORDER, ["rho", "pt"], limits=(0, 5))
            ridge = SHIFT_PRIOR_WIDTH * (mean_scores[band] - mean_scores[0]) * shifts
            transfer_factor = qcd_estimate[band] / qcd_estimate[0] * (polynomial(scaled_rho, scaled_log_pt) + ridge)
        for pt_bin in range(pt_bin_count):
            channel = rl.Channel(f"band{band}pt{pt_bin}")
            model.addChannel(channel)
            channel.setObservation((data[band, pt_bin], mass_edges, "msd"))
            # Signal and QCD are one sample, since RooFit cannot normalise a signal at μ = 0.
            scaled_signal = np.array([mu * float(signal_yield) for signal_yield in signal[band, pt_bin]])
            expected = transfer_factor[pt_bin] * loosest_qcd[pt_bin] + scaled_signal
            channel.addSample(rl.ParametericSample(f"{channel.name}_all", rl.Sample.BACKGROUND, observable, expected))
    return model, shifts


def fit_model(model, nuisances):
    """Return μ, its symmetrised Minos error, and Z, with a unit Gaussian constraint on each of `nuisances`."""
    workspace = ROOT.RooWorkspace("bands")
    pdf, observed = model.renderRoofit(workspace)
    mu = workspace.var("mu")
    variables = [workspace.var(nuisance.name) for nuisance in nuisances]
    priors = [ROOT.RooGaussian(f"prior{variable.GetName()}", "", variable, 0.0, 1.0) for variable in variables]
    nll = pdf.createNLL(observed, Extended=True, Offset="bin", ExternalConstraints=set(priors))
    minimizer = minimise_nll(nll)
    best_nll = nll.getVal()
    mu_value = mu.getVal()
    minimizer.minos(ROOT.RooArgSet(mu))
    mu_error = (mu.getErrorHi() - mu.getErrorLo()) / 2
    mu.setVal(0)
    mu.setConstant()
    minimise_nll(nll)
    return mu_value, mu_error, np.sqrt(2 * (nll.getVal() - best_nll))


def minimise_nll(nll):
    """Return the minimiser, after it has left the parameters of `nll` at their minimum."""
    minimizer = ROOT.RooMinimizer(nll)
    minimizer.setPrintLevel(-1)
    minimizer.setPrintEvalErrors(-1)
    minimizer.setStrategy(1)
    minimizer.setEps(MINUIT_TOLERANCE)
    status = minimizer.minimize("Minuit2", "migrad")
    assert status in (0, 1), status  # 1 says that an estimate of the covariance was made positive definite
    return minimizer


def configure_roofit():
    ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.ERROR)
    warnings.filterwarnings("ignore", category=FutureWarning)
    rl.util.install_roofit_helpers()
    rl.ParametericSample.PreferRooParametricHist = False


def main():
    configure_roofit()
    model, shifts = build_model(np.load(sys.argv[1]))
    Path(sys.argv[2]).write_text(json.dumps(fit_model(model, shifts)))


if __name__ == "__main__":
    main()
