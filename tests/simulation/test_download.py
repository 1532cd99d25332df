"""Only servers on loopback that these tests start are ever called."""

import socket
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from time import monotonic

import pytest

from fedwear_simulation.datasets import download
from fedwear_simulation.datasets.download import Download, DownloadError, blob_id

CONTENT = bytes(range(256)) * 1000


class Replies(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.wfile.write(self.server.replies.pop(0))


def reply(body, head=None, status="200 OK"):
    head = head or f"Content-Length: {len(body)}"
    return f"HTTP/1.0 {status}\r\n{head}\r\n\r\n".encode() + body


def published(port, content=CONTENT):
    return Download(f"http://127.0.0.1:{port}/data.zip", blob_id(content), len(content))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDWEAR_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "*")
    return tmp_path


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Replies) as server:
        server.requests, server.replies = 0, []
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def test_the_blob_id_is_the_one_that_git_computes():
    assert blob_id(b"hello\n") == "ce013625030ba8dba906f756967f9e9ca394464a"


def test_a_file_is_fetched_once_with_progress_on_stderr(server, cache, capsys):
    server.replies = [reply(b"", "Location: /moved", "302 Found"), reply(CONTENT)]
    assert published(server.server_port).fetch().read_bytes() == CONTENT
    assert list(cache.iterdir()) == [published(server.server_port).fetch()]
    assert server.requests == 2
    shown = capsys.readouterr()
    assert not shown.out
    assert "256.0/256.0 kB" in shown.err


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (reply(CONTENT[::-1]), "checksum"),
        (reply(CONTENT)[:-1000], "ended after 255,000 of 256,000 bytes"),
        (reply(b"", status="404 Not Found"), "Not Found"),
        (reply(b"x", "Content-Length: 9999999999"), "larger than 256,000"),
        (reply(CONTENT + b"x", "Connection: close"), "larger than 256,000"),
        (reply(b"ff\r\nshort", "Transfer-Encoding: chunked"), "IncompleteRead"),
        (b"", "closed connection"),
    ],
    ids=["corrupt", "truncated", "missing", "said huge", "is huge", "cut chunk", "hung up"],
)
def test_a_bad_answer_leaves_nothing_behind_and_a_retry_works(server, cache, answer, cause):
    server.replies = [answer, reply(CONTENT)]
    with pytest.raises(DownloadError, match=cause):
        published(server.server_port).fetch()
    assert not list(cache.iterdir())
    assert published(server.server_port).fetch().read_bytes() == CONTENT


def test_a_refused_connection_is_named(closed_port):
    with pytest.raises(DownloadError, match="refused"):
        published(closed_port).fetch()


def test_a_silent_server_is_given_up_on(monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.1)
    began = monotonic()
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(DownloadError, match="timed out"),
    ):
        published(silent.getsockname()[1]).fetch()
    assert monotonic() - began < 3
