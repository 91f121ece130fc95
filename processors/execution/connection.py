"""Connecting to a Dask scheduler, with a timeout."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from distributed import Client, Security, rpc

from higgsjet.errors import UserError, format_error_line

CONNECT_TIMEOUT_SECONDS = 10
TLS_HINT = "check the address, and that Dask's config has the certificates under distributed.comm.tls"


async def _request_identity(address: str) -> None:
    """Raise unless a scheduler answers. A `Client` would block forever on a port that accepts and never replies."""
    connection_args = Security().get_connection_args("client")
    async with (
        asyncio.timeout(2 * CONNECT_TIMEOUT_SECONDS),
        rpc(address, connection_args=connection_args, timeout=CONNECT_TIMEOUT_SECONDS) as scheduler,
    ):
        await scheduler.identity()


def connect_client(target: Any) -> Client:
    """Return a client of `target`, which is a scheduler's address or a cluster object."""
    if target == "":
        raise UserError("--scheduler is empty: give an address such as tcp://HOST:8786")
    try:
        if isinstance(target, str):
            with ThreadPoolExecutor(1) as thread_pool:  # in a notebook, this thread already runs an event loop
                thread_pool.submit(asyncio.run, _request_identity(target)).result()
        return Client(target, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except Exception as error:  # each protocol has its own exception types
        address = getattr(target, "scheduler_address", target)
        reason = TLS_HINT if address.startswith(("tls:", "wss:")) else format_error_line(error)
        raise UserError(f"no Dask scheduler answers at {address}: {reason}") from None
