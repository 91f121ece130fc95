"""The cluster class that a config names."""

from pkgutil import resolve_name
from typing import Any

from higgsjet.errors import UserError

GATEWAY_CLASS = "dask_gateway.client.GatewayCluster"


def is_gateway_class(cluster_class: type) -> bool:
    """Return whether it is dask-gateway's cluster or a subclass. That class does not derive from Dask's `Cluster`."""
    return any(f"{base.__module__}.{base.__name__}" == GATEWAY_CLASS for base in cluster_class.__mro__)


def import_cluster_class(name: str) -> Any:
    """Return the class called `name`. Raise unless it is a Dask cluster, so that a config can call nothing else."""
    from distributed.deploy import Cluster

    try:
        cluster_class = resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise UserError(f"cluster.type: can't import {name}: {error}") from None
    if not (
        isinstance(cluster_class, type) and (issubclass(cluster_class, Cluster) or is_gateway_class(cluster_class))
    ):
        raise UserError(f"cluster.type: {name} is not a Dask cluster class")
    return cluster_class
