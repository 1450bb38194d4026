import hashlib
import socket
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from hyperbole import InputError
from hyperbole.data.catalogue import CatalogueEntry
from hyperbole.data.download import fetch_files

CONTENT = b"0 1 2\n1 2\n"


@pytest.fixture
def server(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.request_count += 1
            status, body = server.failures.pop(0) if server.failures else (server.status, server.body)
            self.send_response(status)
            self.send_header("Content-Length", str(len(CONTENT)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    monkeypatch.setenv("HYPERBOLE_CACHE", "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("HYPERBOLE_DATA", raising=False)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status = 200
        server.body = CONTENT
        server.request_count = 0
        server.failures = []
        server.delays = []
        monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=server.delays.append))
        files = {"train.txt": f"sha256:{hashlib.sha256(CONTENT).hexdigest()}"}
        server.entry = CatalogueEntry("toy", "", "", "lists", f"http://127.0.0.1:{server.server_port}/", files)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_file_is_downloaded_once_and_again_if_the_cache_is_corrupt(server):
    path = fetch_files(server.entry)["train.txt"]
    assert path == Path("cache/toy/train.txt").resolve()
    assert (fetch_files(server.entry)["train.txt"].read_bytes(), server.request_count) == (CONTENT, 1)
    path.write_bytes(b"damaged")
    assert (fetch_files(server.entry)["train.txt"].read_bytes(), server.request_count) == (CONTENT, 2)


@pytest.mark.parametrize(("status", "body"), [(404, CONTENT), (200, CONTENT[:4]), (200, CONTENT[::-1])])
def test_a_failed_download_leaves_no_file_and_names_the_url(server, status, body):
    server.status, server.body = status, body
    with pytest.raises(InputError, match=f"toy/train.txt from {server.entry.base_url}train.txt.*HYPERBOLE_DATA"):
        fetch_files(server.entry)
    assert list(Path("cache").rglob("*")) == [Path("cache/toy")]


@pytest.mark.parametrize("failure", [(503, CONTENT), (429, CONTENT), (200, CONTENT[:4]), (200, CONTENT[::-1])])
def test_a_transient_failure_is_retried(server, failure):
    server.failures = [failure, failure]
    assert (fetch_files(server.entry)["train.txt"].read_bytes(), server.request_count) == (CONTENT, 3)


def test_a_missing_file_or_an_unreachable_host_fails_without_a_delay(server):
    server.status = 404
    with pytest.raises(InputError, match="HTTP status 404"):
        fetch_files(server.entry)
    with socket.socket() as unreachable:
        unreachable.bind(("127.0.0.1", 0))
        entry = replace(server.entry, base_url=f"http://127.0.0.1:{unreachable.getsockname()[1]}/")
        with pytest.raises(InputError, match="ConnectionError"):
            fetch_files(entry)
    assert (server.request_count, server.delays) == (1, [])


def test_the_data_directory_takes_precedence_and_its_checksums_are_verified(server, monkeypatch):
    monkeypatch.setenv("HYPERBOLE_DATA", "local")
    Path("local/toy").mkdir(parents=True)
    Path("local/toy/train.txt").write_bytes(CONTENT)
    assert (fetch_files(server.entry), server.request_count) == ({"train.txt": Path("local/toy/train.txt")}, 0)
    Path("local/toy/train.txt").write_bytes(b"0 1\n")
    with pytest.raises(InputError, match="checksum differs"):
        fetch_files(server.entry)
