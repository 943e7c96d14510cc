"""Downloads from a server on this machine, which stands in for every host and can misbehave."""

import gzip
import hashlib
import io
import os
import struct
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pyarrow
import pytest
import requests
from pyarrow import parquet

from continual.data.public.downloads import RemoteFile, download_files
from faircfl import Cifar100, Covertype, Emnist, Emotions, FashionMnist, Mnist, UserError


def parquet_bytes(columns):
    parquet.write_table(pyarrow.table(columns), buffer := io.BytesIO())
    return buffer.getvalue()


def idx_files(stem, labels):
    """Gzipped IDX files by name. Each image is filled with 100 plus its label."""
    pixels = b"".join(bytes([100 + label]) * 28 * 28 for label in labels)
    images = struct.pack(">4I", 2051, len(labels), 28, 28) + pixels
    label_bytes = struct.pack(">2I", 2049, len(labels)) + bytes(labels)
    return {
        f"{stem}-images-idx3-ubyte.gz": gzip.compress(images),
        f"{stem}-labels-idx1-ubyte.gz": gzip.compress(label_bytes),
    }


TEXT = b"".join(b"%d\n" % number for number in range(1000))
FILES = {"a.csv": TEXT, "a.gz": gzip.compress(TEXT), "a.parquet": parquet_bytes({"a": range(100)})}
MNIST_FILES = idx_files("train", [0, 9] * 10) | idx_files("t10k", [9, 0, 0])


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        host = self.server.host
        if host.stalls:
            host.closing.wait(10)
            return
        if (body := host.files.get(self.path[1:])) is None:
            self.send_error(404)
            return
        self.send_response(200)
        if host.announces_length:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if host.breaks_off else body)


@pytest.fixture(autouse=True)
def host(tmp_path, monkeypatch):
    """Every address leads to this server, which answers with `files` by the address's last part."""
    monkeypatch.setenv("FAIRCFL_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "*")
    host = SimpleNamespace(files=dict(FILES), asked=[], closing=threading.Event())
    host.breaks_off, host.announces_length, host.stalls = False, True, False
    get = requests.get

    def get_from_here(url, timeout=None, **options):
        host.asked.append(url)
        if host.stalls and timeout is not None:
            timeout /= 1000
        address = f"http://127.0.0.1:{server.server_port}/{url.rpartition('/')[2]}"
        return get(address, timeout=timeout, **options)

    monkeypatch.setattr(requests, "get", get_from_here)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.host = host
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield host
        host.closing.set()
        server.shutdown()


def remote(name, hashed=False):
    checksum = f"sha256:{hashlib.sha256(FILES[name]).hexdigest()}" if hashed else None
    return RemoteFile(name, f"http://127.0.0.1/{name}", checksum)


def fetch(name, hashed=False):
    return download_files("set", [remote(name, hashed)])


def held(folder):
    return {file.name: file.read_bytes() for file in folder.glob("[!.]*")}


def served(host, file, content):
    """Put made-up content at a remote file's address, and return the file with that one's hash."""
    host.files[file.url.rpartition("/")[2]] = content
    algorithm = file.checksum.partition(":")[0]
    return replace(file, checksum=f"{algorithm}:{hashlib.new(algorithm, content).hexdigest()}")


def small_mnist(host, source):
    class Small(source):
        remote = tuple(served(host, file, MNIST_FILES[file.name]) for file in source.remote)

    return Small


def small_emnist(host):
    files = idx_files("emnist-digits-train", [0, 9] * 10) | idx_files("emnist-digits-test", [9, 0])
    files |= idx_files("emnist-mnist-train", [1, 2] * 10) | idx_files("emnist-mnist-test", [2])
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(f"gzip/{name}", content)

    class Small(Emnist):
        remote = served(host, Emnist.remote, buffer.getvalue())

    return Small


def cut_short(file, zipped):
    """Damage a cached .gz file, or put a damaged unzipped copy beside it, which readers prefer."""
    if zipped:
        file.write_bytes(file.read_bytes()[:-2])
    else:
        file.with_suffix("").write_bytes(gzip.decompress(file.read_bytes())[:-1])


@pytest.mark.parametrize(
    ("file", "hashed", "announces_length", "cause"),
    [
        ("a.csv", False, True, "IncompleteRead"),
        ("a.csv", True, False, "does not match the known hash"),
        ("a.gz", False, False, "cut short"),
        ("a.parquet", False, False, "cut short"),
    ],
)
def test_a_cut_off_download_is_not_kept(host, tmp_path, file, hashed, announces_length, cause):
    host.breaks_off, host.announces_length = True, announces_length
    with pytest.raises(UserError, match=cause):
        fetch(file, hashed)
    assert not (tmp_path / "set" / file).exists()
    host.breaks_off = False
    for _ in range(2):
        assert held(fetch(file, hashed)) == {file: FILES[file]}
    assert len(host.asked) == 2


@pytest.mark.parametrize("kept", [0, 100])
@pytest.mark.parametrize("file", FILES)
def test_a_cache_that_holds_a_cut_off_file_heals(tmp_path, file, kept):
    (tmp_path / "set").mkdir()
    (tmp_path / "set" / file).write_bytes(FILES[file][:kept])
    assert held(fetch(file, hashed=file == "a.csv")) == {file: FILES[file]}


def test_the_users_own_file_outlives_a_download_that_cannot_replace_it(host, tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "set" / "a.csv").write_bytes(b"mine")
    host.breaks_off = True
    with pytest.raises(UserError, match=r"renamed a\.csv\.damaged: its SHA-256 is"):
        fetch("a.csv", hashed=True)
    assert held(tmp_path / "set") == {"a.csv.damaged": b"mine"}


def test_an_interrupted_download_leaves_only_what_was_there(tmp_path, monkeypatch):
    def interrupted(*_, **__):
        yield b"half"
        raise KeyboardInterrupt

    fetch("a.csv")
    monkeypatch.setattr(requests.Response, "iter_content", interrupted)
    with pytest.raises(KeyboardInterrupt):
        download_files("set", [remote("a.csv"), remote("a.gz")])
    assert held(tmp_path / "set") == {"a.csv": TEXT}


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_whoever_may_read_the_folder_may_read_a_download(tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "set").chmod(0o750)
    assert (fetch("a.csv") / "a.csv").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("source", [Emnist, Mnist, FashionMnist, Cifar100, Covertype, Emotions])
def test_a_host_that_never_answers_is_given_up(host, source):
    host.stalls = True
    with pytest.raises(UserError, match="timed out"):
        source().load(0)


@pytest.mark.parametrize(
    ("source", "file"),
    [
        (Emnist(split="letters"), "emnist-letters-test-labels-idx1-ubyte"),
        (Mnist(), "t10k-images-idx3-ubyte"),
        (FashionMnist(), "FashionMNIST"),
        (Cifar100(), "cifar-100-binary.tar.gz"),
        (Covertype(), "covtype.data.gz"),
        (Emotions(), "validation-00000-of-00001.parquet"),
    ],
)
def test_a_failed_download_says_which_files_to_put_where(tmp_path, source, file):
    with pytest.raises(UserError, match="404") as error:
        source.load(0)
    assert file in str(error.value)
    assert str(tmp_path) in str(error.value)


def test_the_mnist_family_has_torchvisions_addresses_and_hashes():
    from torchvision import datasets

    for ours, theirs in ((Mnist, datasets.MNIST), (FashionMnist, datasets.FashionMNIST)):
        for file, (name, md5) in zip(ours.remote, theirs.resources, strict=True):
            assert (file.name, file.checksum) == (name, f"md5:{md5}")
            assert file.url.removesuffix(name) in theirs.mirrors
    assert Emnist.remote.url == datasets.EMNIST.url
    assert Emnist.remote.checksum == f"md5:{datasets.EMNIST.md5}"


@pytest.mark.parametrize(
    ("source", "published"),
    [
        (Covertype, "614360d02575"),
        (Cifar100, "58a81ae192c2"),
        (Mnist, "f68b3c2dcbea"),
        (Emnist, "58c8d27c78d2"),
    ],
)
def test_other_content_than_the_published_hash_is_refused(host, source, published):
    names = ["5976039", "cifar-100-binary.tar.gz", "gzip.zip", *MNIST_FILES]
    host.files = dict.fromkeys(names, FILES["a.gz"])
    with pytest.raises(UserError, match=rf"not match the known hash: expected \w+:{published}"):
        source().load(0)


def test_fashion_mnist_downloads_once(host):
    source = small_mnist(host, FashionMnist)
    data = source().load(0)
    assert data.classes[data.test.y[0]] == "ankle boot"
    assert data.test.x[0, 0, 0].tolist() == [109] * 28
    assert source(size=8).load(0).spec.shape == (1, 8, 8)
    assert len(host.asked) == 4


@pytest.mark.parametrize("zipped", [True, False])
def test_idx_files_that_were_cut_off_in_the_cache_are_fetched_again(host, tmp_path, zipped):
    source = small_mnist(host, Mnist)()
    source.load(0)
    file = tmp_path / "MNIST" / "raw" / "t10k-labels-idx1-ubyte.gz"
    cut_short(file, zipped)
    if not zipped:
        file.unlink()
    assert source.load(0).test.y.tolist() == [9, 0, 0]
    assert len(host.asked) == 5


def test_unzipped_files_in_the_cache_need_no_download(host, tmp_path):
    folder = tmp_path / "MNIST" / "raw"
    folder.mkdir(parents=True)
    for name, content in MNIST_FILES.items():
        (folder / name).with_suffix("").write_bytes(gzip.decompress(content))
    assert (Mnist().load(0).test.y.tolist(), host.asked) == ([9, 0, 0], [])


@pytest.mark.parametrize("archive", ["kept", "deleted", "damaged"])
@pytest.mark.parametrize("zipped", [True, False])
def test_a_damaged_emnist_test_file_is_replaced(host, tmp_path, zipped, archive):
    source, folder = small_emnist(host)(split="digits"), tmp_path / "EMNIST" / "raw"
    source.load(0)
    file = folder / "emnist-digits-test-images-idx3-ubyte.gz"
    cut_short(file, zipped)
    if not zipped:
        file.unlink()
    if archive == "deleted":
        (folder / "gzip.zip").unlink()
    elif archive == "damaged":
        cut_short(folder / "gzip.zip", zipped=True)
    assert source.load(0).test.x[:, 0, 0, 0].tolist() == [109, 100]
    assert len(host.asked) == (1 if archive == "kept" else 2)
    assert not list(folder.glob("*.damaged"))


def test_emnists_splits_share_one_download(host):
    source = small_emnist(host)
    labels = [source(split=split).load(0).test.y.tolist() for split in ("digits", "mnist")]
    assert (labels, len(host.asked)) == ([[9, 0], [2]], 1)
    with pytest.raises(UserError, match=r"gzip\.zip does not hold emnist-letters"):
        source(split="letters").load(0)


def test_emotions_from_the_authors_parquet_files(host):
    for split in ("train", "validation", "test"):
        columns = {"text": [f"{split} {i}" for i in range(2)], "label": [0, 5]}
        host.files[f"{split}-00000-of-00001.parquet"] = parquet_bytes(columns)
    data = Emotions().load(0)
    assert all("/resolve/cab853a1dbdf4c42c2b3ef2173804746df8825fe/" in url for url in host.asked)
    assert [len(split.y) for split in (data.train, data.validation, data.test)] == [2, 2, 2]
    assert [data.classes[y] for y in data.test.y] == ["sadness", "surprise"]


def test_covertype_from_ucis_file(host):
    class Small(Covertype):
        remote = served(
            host, Covertype.remote, gzip.compress((b"2596," + b"0," * 53 + b"5\n") * 10)
        )

    data = Small().load(0)
    assert [len(split.y) for split in (data.train, data.validation, data.test)] == [7, 1, 2]
    assert (data.classes[data.train.y[0]], data.train.x[0, 0]) == ("aspen", 2596)
