"""Checks of the `scan` section."""

from higgsjet.config.checks.names import check_names
from higgsjet.config.queries import UncheckedConfig


def check_scan(config: UncheckedConfig) -> None:
    """Raise ValueError unless the config has the scan's fit, and each point is a signal process with samples."""
    scan = config.scan
    if not scan:
        return
    if scan.fit and not getattr(config, scan.fit):
        raise ValueError(f"scan.fit is {scan.fit}, and the config has no such section")
    if not (config.search or config.template_fit):
        raise ValueError("scan: each point has the model of the section search or template_fit: add one of them")
    signal_processes = list(dict.fromkeys(map(config.get_process, config.list_samples("signal"))))
    check_names("scan.points", "signal process", scan.processes, signal_processes)
    if not config.search:
        return
    summed_processes = {
        "strengths": [process for processes in config.search.strengths.values() for process in processes],
        "cross_sections": list(map(config.get_process, config.binned_signals)),
    }
    for key, processes in summed_processes.items():
        for process in processes:
            if process in scan.processes:
                raise ValueError(f"search.{key}: {process} is a point of the scan, which is fitted on its own")
