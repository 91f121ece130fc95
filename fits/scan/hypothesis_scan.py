"""The scan: every point is fitted on its own, and the largest excess gets a global p-value."""

from collections.abc import Sequence
from typing import NamedTuple

from scipy.special import ndtr, ndtri

from higgsjet.fits.core.combine import Datacard
from higgsjet.fits.core.look_elsewhere import compute_global_p_value, correlate_influences
from higgsjet.fits.core.model import Workspace
from higgsjet.fits.core.task_runner import IN_PROCESS, TaskRunner
from higgsjet.fits.scan.point import PointJob, PointOutput, fit_point
from higgsjet.fits.scan.records import Excess, PointResult
from higgsjet.fits.scan.settings import format_point

MAX_EXPLAINING_P_VALUE = 0.01
"""An excess with a lower global p-value explains why the models of the other points, which lack it, fail a check."""
MAX_LIMIT_BIAS_SIGMA = 1.0
"""A point has no observed limit if such an excess is expected to lower its μ by more than this many σ."""
OBSERVED_FIELDS = ("observed_limit", "mu", "z", "p_value")


class ScanOutput(NamedTuple):
    points: list[PointResult]
    excess: Excess | None
    workspaces: dict[str, Workspace]
    datacards: dict[str, Datacard]


def _find_excess(outputs: Sequence[PointOutput]) -> Excess | None:
    """Return the highest significance of a fit that passes its checks. Every point that was fitted is a trial."""
    z_by_value = {
        output.result.value: output.result.z
        for output in outputs
        if output.result.z is not None and not output.failed_check
    }
    if not z_by_value:
        return None
    value = max(z_by_value, key=z_by_value.__getitem__)
    z = z_by_value[value]
    correlation = correlate_influences([output.influence for output in outputs if output.influence])
    global_p_value = compute_global_p_value(z, correlation)
    # Beyond 37σ the p-values underflow, and the trials no longer matter.
    global_z = min(float(-ndtri(global_p_value)), z) if global_p_value < 1 else None
    return Excess(value=value, z=z, p_value=ndtr(-z), global_p_value=global_p_value, global_z=global_z)


def _predict_z(output: PointOutput, excess_output: PointOutput) -> float:
    """Return the Z that a point without a signal of its own has on average, if the excess at another is a signal."""
    assert output.influence and excess_output.influence and excess_output.result.z is not None
    return float(correlate_influences([output.influence, excess_output.influence])[0, 1] * excess_output.result.z)


def _withhold_observed_results(output: PointOutput) -> PointOutput:
    """Return `output` without what the data gave and without files, if it fails a check."""
    if not output.failed_check:
        return output
    changes = {"withheld": output.failed_check, **dict.fromkeys(OBSERVED_FIELDS)}
    return PointOutput(output.result.model_copy(update=changes))


def _withhold_biased_limit(output: PointOutput, excess_output: PointOutput) -> PointOutput:
    """Return `output` without its observed limit, if the significant excess at another point can make that too low."""
    if not output.influence:
        return output
    reason = f"the model lacks the excess at {format_point(excess_output.result.value)}"
    predicted_z = _predict_z(output, excess_output)
    if output.failed_check:
        reason += f", and fails a check: {output.failed_check}"
    elif predicted_z < -MAX_LIMIT_BIAS_SIGMA:
        reason += f", which raises its background and so lowers μ by about {-predicted_z:.1f} times its uncertainty"
    else:
        return output
    changes = {"observed_limit": None, "is_limit_withheld": True, "warnings": [*output.result.warnings, reason]}
    return PointOutput(output.result.model_copy(update=changes), output.files)


def run_scan(jobs: Sequence[PointJob], seconds_per_point: float, runner: TaskRunner = IN_PROCESS) -> ScanOutput:
    """Return the results of the points by rising value, and the files of those that are not withheld."""
    outputs = runner.map(fit_point, sorted(jobs, key=lambda job: job.result.value), seconds_per_point)
    excess = _find_excess(outputs)
    if excess and excess.global_p_value < MAX_EXPLAINING_P_VALUE:
        excess_output = next(output for output in outputs if output.result.value == excess.value)
        outputs = [_withhold_biased_limit(output, excess_output) for output in outputs]
    else:
        outputs = [_withhold_observed_results(output) for output in outputs]
    workspaces = {}
    datacards = {}
    for output in outputs:
        for stem, (workspace, datacard) in output.files.items():
            workspaces[stem] = workspace
            datacards[stem] = datacard
    return ScanOutput([output.result for output in outputs], excess, workspaces, datacards)
