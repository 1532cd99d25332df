"""Only servers on loopback that these tests start are ever called."""

import io
import socket
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from time import monotonic

import pytest

from fedwear_common.errors import InputError
from fedwear_simulation.datasets import download, motionsense
from fedwear_simulation.datasets.catalogue import open_dataset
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


@pytest.mark.parametrize("name", [None, "motionsense"])
def test_motionsense_is_downloaded_once_and_then_opened_in_place(server, monkeypatch, name):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("A_DeviceMotion_data/sit_5/sub_6.csv", ",x,y,z\n0,0,0,-1\n")
    server.replies = [reply(packed.getvalue())]
    monkeypatch.setattr(motionsense, "ARCHIVE", published(server.server_port, packed.getvalue()))
    first, again = open_dataset(name), open_dataset(name)
    assert first == again == open_dataset(first.location)
    assert (first.name, first.subjects, server.requests) == ("MotionSense", ("6",), 1)


def test_without_a_network_only_unnamed_data_falls_back(closed_port, monkeypatch, capsys):
    monkeypatch.setattr(motionsense, "ARCHIVE", published(closed_port))
    with pytest.raises(InputError, match=r"data\.zip: .*refused.*fetch that file yourself"):
        open_dataset("motionsense")
    assert open_dataset(None).synthetic
    assert "Using the built-in synthetic cohort" in capsys.readouterr().err


def test_a_damaged_cached_copy_is_refused_with_a_way_out(closed_port, monkeypatch):
    monkeypatch.setattr(motionsense, "ARCHIVE", published(closed_port))
    motionsense.ARCHIVE.path.write_bytes(CONTENT)
    with pytest.raises(InputError, match=r"data\.zip: it cannot be unpacked.*delete it"):
        open_dataset(None)
