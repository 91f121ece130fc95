"""Reading event files from an HTTP server on the loopback interface."""

from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import awkward as ak
import pyarrow.parquet as pq
import pytest

from higgsjet import pipeline
from higgsjet.errors import UserError
from higgsjet.processors.io import open_file


class RangeRequestHandler(SimpleHTTPRequestHandler):
    """A handler with byte ranges, which answers 503 whenever `should_fail` returns true."""

    def __init__(self, *arguments, should_fail, **options):
        self.should_fail = should_fail
        super().__init__(*arguments, **options)

    def do_GET(self):
        path = Path(self.translate_path(self.path))
        if self.should_fail():
            self.send_error(HTTPStatus.SERVICE_UNAVAILABLE)
        elif "Range" in self.headers and path.exists():
            self.send_range(path)
        else:
            super().do_GET()

    def send_range(self, path):
        first_byte, last_byte = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        body = path.read_bytes()[first_byte : last_byte + 1]
        self.send_response(HTTPStatus.PARTIAL_CONTENT)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_file(path, should_fail=lambda: False):
    """Serve the directory of `path`, and yield the URL of `path`."""
    handler = partial(RangeRequestHandler, directory=path.parent, should_fail=should_fail)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/{path.name}"
        finally:
            server.shutdown()


@pytest.fixture
def count_jets(tmp_path, monkeypatch):
    """Return a function that runs `jets` on one file, with retries that do not wait."""
    monkeypatch.setattr(open_file, "RETRY_DELAYS_SECONDS", (0, 0, 0))
    return lambda name: pipeline.jets([name], tmp_path / "jets.parquet", workers=1)


def test_url_equals_local_file_and_counts_once_with_it(small_file, command, tmp_path):
    with serve_file(small_file) as url:
        missing_url = url.replace(small_file.name, "no.root")
        successful_process = command("jets", url, small_file, "--out", tmp_path / "url.parquet")
        failed_process = command("jets", missing_url, "--out", tmp_path / "url.parquet")
    assert "counts once" in successful_process.stderr
    assert failed_process.stderr == f"higgsjet: can't read {missing_url}: No such file\n"
    pipeline.jets([small_file], tmp_path / "file.parquet")
    assert pq.read_table(tmp_path / "url.parquet").equals(pq.read_table(tmp_path / "file.parquet"))


def test_reads_parquet_file_from_url(higgs, count_jets, tmp_path):
    path = tmp_path / "events.parquet"
    ak.to_parquet(higgs.events[:20], path)
    with serve_file(path) as url:
        assert count_jets(url) == count_jets(path) > 20


@pytest.mark.slow
def test_retries_after_transient_server_errors(small_file, count_jets):
    failure_flags = []

    def is_failing_request():
        failure_flags.append(len(failure_flags) in (0, 5))
        return failure_flags[-1]

    with serve_file(small_file, is_failing_request) as url:
        assert count_jets(url) == count_jets(small_file) > 0
    assert sum(failure_flags) == 2


@pytest.mark.slow
def test_reports_status_of_persistent_server_error(small_file, count_jets):
    with serve_file(small_file, lambda: True) as url, pytest.raises(UserError, match=r"can't read http.*503"):
        count_jets(url)
