"""Scheduler addresses at which no scheduler answers."""

import socket
import subprocess
import sys

import pytest

CONNECT_SCRIPT = """
import sys
from higgsjet.errors import UserError
from higgsjet.processors.execution import connection
from higgsjet.processors.execution.executor import Executor

connection.CONNECT_TIMEOUT_SECONDS = 0.1
for address in sys.argv[1:]:
    try:
        with Executor(scheduler=address) as executor:
            executor.require_shared_paths()
    except UserError as error:
        print(error)
"""
ADDRESS_TEMPLATES = ("tls://{}", "tcp://{}", "{}", "ws://{}", "odd://{}", "tcp://{}x")


@pytest.mark.slow
def test_address_without_scheduler_gives_one_line_error():
    with socket.socket() as closed_socket, socket.create_server(("127.0.0.1", 0)) as silent_socket:
        closed_socket.bind(("127.0.0.1", 0))
        ports = [closed_socket.getsockname()[1], silent_socket.getsockname()[1]]
        addresses = [template.format(f"127.0.0.1:{port}") for template in ADDRESS_TEMPLATES for port in ports]
        addresses += ["inproc://x", "tcp://127.0.0.1", ""]
        # A separate process shows everything that Dask prints, also from other threads and at exit.
        process = subprocess.run(
            [sys.executable, "-c", CONNECT_SCRIPT, *addresses], capture_output=True, text=True, timeout=60
        )
    assert process.stderr == ""
    messages = process.stdout.splitlines()
    for address, message in zip(addresses, messages, strict=True):
        assert "scheduler" in message
        assert address in message
    assert "certificates" in messages[0]
