"""The config's `cluster` section."""

from typing import Any

from pydantic import Field, PositiveFloat, PositiveInt

from higgsjet.settings import Settings

DEFAULT_WORKER_TIMEOUT_SECONDS = 3600.0  # batch systems can be slow to start a job


class ClusterSettings(Settings):
    type: str = Field(pattern=r"^\w+(\.\w+)+$")
    """A Dask cluster class, such as dask_jobqueue.HTCondorCluster or dask_gateway.GatewayCluster."""
    options: dict[str, Any] = {}
    """The keyword arguments of that class."""
    workers: PositiveInt = 10
    """The number of workers that the cluster is scaled to."""
    adaptive: bool = False
    """Whether the cluster grows up to that number while there is work, and releases its workers when there is none."""
    wait: PositiveFloat = DEFAULT_WORKER_TIMEOUT_SECONDS
    """The seconds without any worker after which the run fails."""
