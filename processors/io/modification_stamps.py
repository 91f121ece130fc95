"""Strings that change whenever a local or remote file is written."""

import asyncio
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import fsspec
import fsspec.asyn

from higgsjet.processors.io.file_lists import SERVER_PATTERN, is_url

MAX_CONCURRENT_REQUESTS = 100
"""The limit of aiohttp's connection pool. One request after another, 20 000 files would take a quarter of an hour."""


def _format_stamp(file_info: dict[str, Any]) -> str | None:
    for key in "ETag", "Last-Modified", "LastModified", "mtime":
        if file_info.get(key):
            return f"{file_info[key]} {file_info.get('size')}"
    return None


async def _request_concurrently(filesystem: Any, urls: Iterator[str], stamps: dict[str, str | None]) -> None:
    """Set the `stamps` of those `urls` for which `filesystem` answers."""

    async def request_remaining_urls() -> None:
        for url in urls:
            path = filesystem._strip_protocol(url)
            with suppress(Exception):  # each protocol has its own exception types, and opening the file reports them
                request = filesystem._info(path) if filesystem.async_impl else asyncio.to_thread(filesystem.info, path)
                stamps[url] = _format_stamp(await request)

    await asyncio.gather(*(request_remaining_urls() for _ in range(MAX_CONCURRENT_REQUESTS)))


def _get_local_stamp(path: str) -> str | None:
    try:
        return str(os.stat(path).st_mtime_ns)  # noqa: PTH116, because this runs for every file
    except (OSError, ValueError):
        return None


def request_url_stamps(urls: Sequence[str]) -> dict[str, str | None]:
    """Return the stamp of each URL. The requests are concurrent, and those to one server share its connections."""
    urls_by_server: dict[str, list[str]] = {}
    for url in urls:
        urls_by_server.setdefault(SERVER_PATTERN.findall(url)[0], []).append(url)
    stamps: dict[str, str | None] = dict.fromkeys(urls)
    for server_urls in urls_by_server.values():
        with suppress(Exception):  # such as a missing package, which opening the file reports
            # A cached file system may answer from an old listing of the directory.
            filesystem, _ = fsspec.url_to_fs(server_urls[0], skip_instance_cache=True)
            fsspec.asyn.sync(fsspec.asyn.get_loop(), _request_concurrently, filesystem, iter(server_urls), stamps)
    return stamps


def get_modification_stamp(path: str) -> str | None:
    """Return a string that changes when the file is written, or None if its file system provides none."""
    return request_url_stamps([path])[path] if is_url(path) else _get_local_stamp(path)
