"""Downloads from a server on this machine, which can break off in mid-file."""

import gzip
import hashlib
import io
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pyarrow
import pytest
from pyarrow import parquet

from continual.data.public.downloads import download_files, download_known_file, ensure_files
from faircfl.core.errors import UserError


def parquet_bytes():
    parquet.write_table(pyarrow.table({"a": range(100)}), buffer := io.BytesIO())
    return buffer.getvalue()


TEXT = b"".join(b"%d\n" % number for number in range(1000))
FILES = {"a.csv": TEXT, "a.gz": gzip.compress(TEXT), "a.parquet": parquet_bytes()}
SHA256 = hashlib.sha256(TEXT).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = FILES[self.path[1:]]
        self.server.requests += 1
        self.send_response(200)
        if self.server.announces_length:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if self.server.breaks_off else body)


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRCFL_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "*")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.requests, server.breaks_off, server.announces_length = 0, False, True
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def fetch(server, file, hashed):
    if hashed:
        return download_known_file("set", f"{server.url}/{file}", file, SHA256)
    return download_files("set", server.url, [file])


def held(folder):
    return {file.name: file.read_bytes() for file in folder.glob("[!.]*")}


@pytest.mark.parametrize(
    ("file", "hashed", "announces_length", "cause"),
    [
        ("a.csv", False, True, "retrieval incomplete"),
        ("a.csv", True, False, "its SHA-256 is"),
        ("a.gz", False, False, "cut short"),
        ("a.parquet", False, False, "cut short"),
    ],
)
def test_a_cut_off_download_is_not_kept(server, tmp_path, file, hashed, announces_length, cause):
    server.breaks_off, server.announces_length = True, announces_length
    with pytest.raises(UserError, match=cause):
        fetch(server, file, hashed)
    assert not (tmp_path / "set" / file).exists()
    server.breaks_off = False
    for _ in range(2):
        assert held(fetch(server, file, hashed)) == {file: FILES[file]}
    assert server.requests == 2


@pytest.mark.parametrize("kept", [0, 100])
@pytest.mark.parametrize("file", FILES)
def test_a_cache_that_holds_a_cut_off_file_heals(server, tmp_path, file, kept):
    (tmp_path / "set").mkdir()
    (tmp_path / "set" / file).write_bytes(FILES[file][:kept])
    assert held(fetch(server, file, hashed=file == "a.csv")) == {file: FILES[file]}


def test_the_users_own_file_outlives_a_download_that_cannot_replace_it(server, tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "set" / "a.csv").write_bytes(b"mine")
    server.breaks_off = True
    with pytest.raises(UserError, match=r"renamed a\.csv\.damaged"):
        fetch(server, "a.csv", hashed=True)
    assert held(tmp_path / "set") == {"a.csv.damaged": b"mine"}


def test_an_interrupted_download_leaves_only_what_was_there(tmp_path):
    def download():
        (tmp_path / "b.csv").write_text("half")
        raise KeyboardInterrupt

    (tmp_path / "a.csv").write_text("whole")
    with pytest.raises(KeyboardInterrupt):
        ensure_files(tmp_path, ["a.csv", "b.csv"], "somewhere", download)
    assert held(tmp_path) == {"a.csv": b"whole"}
