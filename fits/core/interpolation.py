"""pyhf's default interpolation between a variation's values at α = −1, 0 and +1, with derivatives."""

import numba
import numpy as np

_POWERS = np.arange(1, 7)
_DERIVATIVE_FACTORS = (_POWERS**0, _POWERS, _POWERS * (_POWERS - 1))
_BOUNDARY_MATRIX = np.array(
    [factor * alpha ** (_POWERS - order) for alpha in (1.0, -1.0) for order, factor in enumerate(_DERIVATIVE_FACTORS)]
)
"""α, α², ... α⁶ and their first two derivatives, at α = 1 and then at α = −1."""


def compute_rate_coefficients(up: np.ndarray, down: np.ndarray) -> np.ndarray:
    """Return a row for each rate variation with the factors `up` and `down` at ±1σ, for pyhf's code 4.

    That is exponential beyond ±1. Within, a polynomial joins the two exponentials with two continuous derivatives. A
    row has the coefficients of α to α⁶, and then the exponents for positive and for negative α.
    """
    exponents = [np.log(up), -np.log(down)]
    boundary_values = []
    for factor, exponent in zip((up, down), exponents, strict=True):
        boundary_values += [factor - 1, exponent * factor, exponent * exponent * factor]
    return np.vstack([np.linalg.solve(_BOUNDARY_MATRIX, boundary_values), exponents]).T.copy()


@numba.njit(cache=True, error_model="numpy")
def compute_template_rates(
    coefficients: np.ndarray, parameters: np.ndarray, templates: np.ndarray, values: np.ndarray, template_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the product of each template's rate variations, and the derivative of the logarithm of each variation.

    `coefficients`, `parameters` and `templates` have an element for each variation.
    """
    rates = np.ones(template_count)
    relative_slopes = np.empty(len(parameters))
    for index in range(len(parameters)):
        alpha = values[parameters[index]]
        if abs(alpha) < 1:
            polynomial = 0.0
            slope = 0.0
            for power in range(6, 0, -1):  # Horner's scheme
                polynomial = (polynomial + coefficients[index, power - 1]) * alpha
                slope = slope * alpha + power * coefficients[index, power - 1]
            factor = 1 + polynomial
            relative_slopes[index] = slope / factor
        else:
            relative_slopes[index] = coefficients[index, 6 if alpha > 0 else 7]
            factor = np.exp(alpha * relative_slopes[index])
        rates[templates[index]] *= factor
    return rates, relative_slopes


@numba.njit(cache=True)
def compute_smooth_abs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return |α| for each of `values`, smoothed within ±1 as in pyhf's code 4p for shapes, and its derivative."""
    smooth_abs = np.abs(values)
    smooth_signs = np.sign(values)
    for index, alpha in enumerate(values):
        if abs(alpha) < 1:
            square = alpha * alpha
            smooth_abs[index] = square * (15 - square * (10 - 3 * square)) / 8
            smooth_signs[index] = alpha * (30 - square * (40 - 18 * square)) / 8
    return smooth_abs, smooth_signs
