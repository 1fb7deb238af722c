"""What particular servers and file systems do: namesakes, threads, indexes, redirects, odd answers and the Hub."""

import email.utils
import io
import json
import socket
import tarfile
import threading
import time
import traceback
import zipfile
import zlib
from urllib.parse import unquote

import pytest

import blockalloc as ba

from servers import WebServer
from support import numbered

requests = pytest.importorskip("blockalloc.io.remote.requests", exc_type=ImportError)
fsspec = pytest.importorskip("fsspec")
local = pytest.importorskip("fsspec.implementations.local")

HTML = {"Content-Type": "text/html; charset=utf-8"}


@pytest.fixture
def web(monkeypatch):
    monkeypatch.setattr(requests, "FIRST_PAUSE_SECONDS", 0.001)
    with WebServer() as server:
        yield server


def always(status, headers, body=b""):
    return lambda request: (status, headers, body)


def read(paths, **options):
    return list(ba.lines(paths, **options).iter(workers=0))


def zipped(name, data):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr(name, data)
    return packed.getvalue()


@pytest.fixture
def users(tmp_path):
    """Serves tmp_path/HOST/PATH as hosted://HOST/PATH, as FTP would. Gives the threads that use each instance."""
    threads, disk = {}, local.LocalFileSystem(auto_mkdir=True)

    class Hosted(fsspec.AbstractFileSystem):
        protocol = "hosted"

        @classmethod
        def _strip_protocol(cls, path):
            return fsspec.utils.infer_storage_options(path)["path"].rstrip("/")

        @staticmethod
        def _get_kwargs_from_urls(url):
            return {"host": fsspec.utils.infer_storage_options(url)["host"]}

        def real(self, path):
            threads.setdefault(id(self), set()).add(threading.get_ident())
            return f"{tmp_path}/{self.storage_options['host']}{path}"

        def ls(self, path, detail=True, **rest):
            return [one | {"name": one["name"].removeprefix(self.real(""))} for one in disk.ls(self.real(path), True)]

        def _open(self, path, mode="rb", **rest):
            time.sleep(0.002)  # so that a pool would start another thread
            return disk.open(self.real(path), mode)

        def mv(self, old, new):
            disk.mv(self.real(old), self.real(new))

    fsspec.register_implementation("hosted", Hosted, clobber=True)
    return threads


@pytest.mark.parametrize("workers", [0, 2])
def test_namesakes_in_two_archives(make, workers):
    urls = [f"zip://*.jsonl::{make(zipped('x.jsonl', name), f'{name}.zip')}" for name in "123"]
    assert list(ba.jsonl([*urls, urls[0]]).iter(workers=workers)) == [1, 2, 3, 1]


def test_a_checkpoint_notices_a_rewritten_zip_member(make, tmp_path):
    def count(text):
        source = ba.lines(f"zip://x::{make(zipped('x', text), 'a.zip')}")
        return source.each(int).count(checkpoint=tmp_path / "job", workers=0)

    with pytest.raises(ValueError, match="invalid literal"):
        count("1\nx\n")
    with pytest.raises(ba.CheckpointRefusedError, match="other content"):
        count("2\n3\n")


def test_namesakes_on_two_hosts(make, users):
    make(b"a", "one/d/x"), make(b"b", "two/d/x")
    source = ba.lines(["hosted://one/d/*", "hosted://two/d/*"])
    found = source.map(lambda batch: (batch.path, batch.data), workers=0)
    assert list(found) == [("hosted://one/d/x", b"a"), ("hosted://two/d/x", b"b")]
    with pytest.raises(ValueError, match="one of the scan's inputs"):
        source.save("hosted://one/d/x", workers=0)


def test_namesakes_that_differ_in_their_queries(web):
    def part(request):
        return 206, {"Content-Range": "bytes 0-0/1"}, request.path[-1].encode()

    web.answers["/get"] = part
    assert read([f"{web.url}/get?id={number}" for number in range(9)]) == [b"%d" % number for number in range(9)]


@pytest.mark.filterwarnings("ignore:.*could not be removed")  # this one cannot delete
def test_a_file_system_is_used_by_one_thread(make, users):
    make(data := numbered(100_000), "one/in/a"), make(data, "one/in/b")
    fsspec.filesystem("hosted", host="one").ls("/in")  # the user's own
    source = ba.lines(["hosted://one/in/a", "hosted://one/in/b"])
    counts = source.save("hosted://one/out/{key}", by=lambda line: line[-1] % 8, threads=True, workers=3)
    assert sum(counts.values()) == 200_000
    assert {len(threads) for threads in users.values()} == {1}


def test_a_tar_is_read_exactly(make, tmp_path):
    data = numbered(400_000)
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for number in range(8):
            archive.add(make(data[number * 400_000 :][:400_000]), f"{number}.txt")
    source = ba.lines(f"tar://*.txt::{tmp_path}/a.tar")
    for threads in [True] * 5 + [False]:
        assert b"".join(source.map(lambda batch: batch.data, threads=threads, workers=2)) == data


def test_wildcards_in_an_outputs_name_are_literal(make, tmp_path):
    fs, folder = fsspec.filesystem("memory"), f"/{tmp_path.name}/run[1]"
    ba.lines(make(b"a\n")).save(f"memory:/{folder}/o[ab]*.txt", workers=0)
    assert {name: fs.cat_file(name) for name in fs.find(folder)} == {f"{folder}/o[ab]*.txt": b"a\n"}
    fs.rm_file(f"{folder}/o[ab]*.txt")


def test_an_index_is_read_as_a_browser_would(web):
    names = ["a.log", "b.log", "c&d.log", "e%20f.log", "g.log", "h.log", "sub/i.log"]
    for name in [*names, "../outside.log", "hidden.log"]:
        web.put(f"/d/{name}", name.encode())
    links = ["./a.log", "b.log", "b.log#top", "c&amp;d.log", "e%20f.log", "e f.log", f"{web.url}/d/g.log", "/d/sub/"]
    links += ["../", "../outside.log", "#top", "?C=N", "./", "mailto:me@example.com", "http://[your-host]/"]
    page = "".join(f'<a href="{link}">x</a>' for link in links) + '<A HREF=h.log><!-- <a href="hidden.log"> -->'
    web.answers["/d/"] = always(200, HTML, page.encode())
    assert read(web.url + "/d/") == read(web.url + "/d/**/*.log") == [name.encode() for name in names]
    assert read(web.url.replace("://", "://me:pw@") + "/d/*.log") == [name.encode() for name in names[:-1]]
    assert read(web.url + "/d/s*/*") == [b"sub/i.log"]


@pytest.mark.parametrize("status", [200, 206])
def test_a_page_instead_of_data(web, status):
    def serve(path, body):
        web.answers[path] = always(status, HTML | {"Content-Range": f"bytes 0-{len(body) - 1}/{len(body)}"}, body)
        return web.url + path

    page = b"\n<!DOCTYPE html><title>Sign in</title>"
    with pytest.warns(ba.FormatWarning, match="/download answers with an HTML page") as caught:
        ba.lines(serve("/download", page))
    assert [warning.filename for warning in caught] == [__file__]
    assert read([serve("/meant.html", page), serve("/script", b"data")]) == [b"\n", page[1:], b"data"]


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@pytest.mark.parametrize("password", ["hunt/er22", "hunt?er22", "hunt#er22", "hunt/er@22", "{}/hunter22"])
@pytest.mark.parametrize("scheme", ["http", "ftp", "s3", "zip://a::http"])
def test_a_password_with_a_separator_is_never_shown(web, closed_port, make, tmp_path, scheme, password):
    if scheme == "s3":
        pytest.importorskip("s3fs")
    # A parser takes the user for the host, and digits for its port, so those too are this test's own.
    port = closed_port if scheme == "ftp" else web.server_port
    url = f"{scheme}://127.0.0.1:{password.format(port)}@127.0.0.1:{port}/d/a"
    options = {"storage_options": {"endpoint_url": web.url, "anon": True} if scheme == "s3" else {}}
    source = ba.lines(make(b"a"))
    for attempt in (
        lambda: ba.lines(url, **options),
        lambda: ba.lines(type(tmp_path)(url.removeprefix("zip://a::"))),
        lambda: source.save(url, checkpoint=tmp_path / "job", workers=0, **options),
        lambda: source.save(url, by=len, workers=0, **options),
    ):
        with pytest.raises((OSError, ValueError)) as caught:
            attempt()
        said = "".join(traceback.format_exception(caught.value))
        assert "hunt" not in said and "er22" not in said and "er@22" not in said
    assert not any(b"hunt" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_an_at_sign_in_a_path_is_kept(web):
    url = web.put("/@scope/a@2.log", b"a")
    assert list(ba.lines(url).map(lambda batch: batch.path, workers=0)) == [url]


@pytest.mark.parametrize("absolute", [True, False])
def test_redirects_are_followed_exactly(web, absolute):
    signed = "/a%7Eb%3A.zip?sig=a%2Fb%3A%7E%2c&to=x%40y"
    web.put(signed.partition("?")[0], zipped("x", b"a")), web.put("/with%20space", b"b")
    web.answers[signed.partition("?")[0]] = lambda request: request.path != signed and (403, {}, b"")
    web.answers["/signed"] = always(302, {"Location": web.url * absolute + signed})
    web.answers["/sloppy"] = always(302, {"Location": web.url * absolute + "/with space"})
    assert b"".join(ba.blocks(web.url + "/signed").map(lambda batch: batch.data, workers=0)).startswith(b"PK")
    assert read([f"zip://x::{web.url}/signed", web.url + "/sloppy"]) == [b"a", b"b"]


def test_retry_after_as_a_date(web, monkeypatch):
    monkeypatch.setattr(requests, "_LONGEST_PAUSE_SECONDS", 0.2)
    refusals = [(503, {"Retry-After": when}, b"") for when in ("soon", email.utils.formatdate(time.time() + 60, True))]
    web.answers["/a"], began = lambda request: refusals and refusals.pop(), time.monotonic()
    assert read(web.put("/a", b"a")) == [b"a"]
    assert time.monotonic() - began >= 0.2


@pytest.mark.parametrize("stated", [True, False])
@pytest.mark.parametrize("data", [b"", b"a"])
def test_416_is_not_taken_for_an_empty_object(web, data, stated):
    headers = {"Content-Range": f"bytes */{len(data)}"} if stated else {}
    web.answers["/a"] = lambda request: "Range" in request.headers and (416, headers, b"")
    assert read(web.put("/a", data)) == data.split()


def test_416_is_never_data(web):
    web.ranges = False
    source = ba.lines(web.put("/a", b"a"))
    web.answers["/a"] = always(416, {}, b"Range Not Satisfiable")
    with pytest.raises(OSError, match="416"):
        source.head()


def as_s3(web):
    """Its storage_options as an S3 server, for what SeaweedFS cannot hold or say. It has the bucket b."""
    pytest.importorskip("s3fs")

    def listing(request):
        prefix = unquote(request.path.partition("prefix=")[2].partition("&")[0])
        entries = "".join(
            f"<Contents><Key>{path[3:]}</Key><Size>{len(data)}</Size><ETag>{web.tags[path]}</ETag></Contents>"
            for path, data in web.objects.items()
            if path.startswith("/b/" + prefix)
        )
        return 200, {}, f"<ListBucketResult>{entries}</ListBucketResult>".encode()

    web.answers["/b"] = listing
    return {"endpoint_url": web.url, "anon": True}


def test_an_empty_object_that_marks_a_folder(web):
    for key, data in {"logs": b"", "logs/a.jsonl": b"1", "logs2": b"2", "logs2/b": b"3", "empty": b""}.items():
        web.put(f"/b/{key}", data)
    options = as_s3(web)
    found = [read(f"s3://b/{key}", storage_options=options) for key in ("logs", "logs/", "logs2", "empty")]
    assert found == [[b"1"], [b"1"], [b"2"], []]
    web.answers["/b"] = always(403, {}, b"<Error><Code>AccessDenied</Code></Error>")
    assert read("s3://b/empty", storage_options=options) == []


@pytest.mark.parametrize(("code", "words"), [("InvalidObjectState", "Glacier; restore"), ("AccessDenied", "credent")])
def test_an_archived_object(web, code, words):
    web.put("/b/old", b"a")
    refusal = 403, {}, f"<Error><Code>{code}</Code><Message>No</Message></Error>".encode()
    web.answers["/b/old"] = lambda request: request.command == "GET" and refusal
    with pytest.raises(PermissionError, match=f"{words}.*s3://b/old"):
        read("s3://b/old", storage_options=as_s3(web))


@pytest.fixture
def hub(web, monkeypatch, tmp_path):
    """A function that stores a file in hf://datasets/me/set, and the storage_options."""
    for name, value in {"HF_ENDPOINT": web.url, "HF_HOME": tmp_path / "hf", "HF_HUB_DISABLE_TELEMETRY": 1}.items():
        monkeypatch.setenv(name, str(value))
    pytest.importorskip("huggingface_hub")
    api, files = "/api/datasets/me/set", {}

    def tree(request):
        folder = unquote(request.path.partition("?")[0]).removeprefix(api + "/tree/main").strip("/")
        top = not folder and "recursive=true" not in request.path.lower()
        entries = [{"type": "directory", "path": "data", "oid": "0"}] * (not folder)
        for path, data in () if top else files.items():
            entries.append({"type": "file", "path": path, "size": len(data), "oid": f"{zlib.crc32(data):040x}"})
        return 200, {}, json.dumps(entries).encode()

    def put(name, data):
        files[f"data/{name}"] = data
        web.put(f"/datasets/me/set/resolve/main/data/{name}", data)

    web.answers[api] = web.answers[api + "/revision/main"] = always(200, {}, b'{"id": "me/set"}')
    web.answers[api + "/tree/main"] = web.answers[api + "/tree/main/data"] = tree
    web.answers[api + "/tree/main/%2A%2A"] = always(404, {"X-Error-Code": "EntryNotFound"})
    return put, {"endpoint": web.url, "token": False}


def test_globs_on_the_hub(hub):
    put, options = hub
    put("a.jsonl", b"1"), put("b.jsonl", b"2"), put("c.txt", b"3")
    for pattern in ("set/data/*.jsonl", "set/**/*.jsonl", "set@main/data/[ab].jsonl"):
        assert read(f"hf://datasets/me/{pattern}", storage_options=options) == [b"1", b"2"]
    assert read("hf://datasets/me/set", storage_options=options) == [b"1", b"2", b"3"]


def test_parquet_on_the_hub(hub, tmp_path):
    pytest.importorskip("pyarrow")
    put, options = hub
    ba.items(rows := [{"n": n} for n in range(100)]).save(tmp_path / "a.parquet", workers=0)
    put("a.parquet", (tmp_path / "a.parquet").read_bytes())
    assert list(ba.parquet("hf://datasets/me/set/data/*.parquet", storage_options=options).iter(workers=2)) == rows


@pytest.mark.parametrize("name", ["a", "*"])
def test_a_change_on_the_hub_is_noticed(hub, web, tmp_path, name):
    put, options = hub
    put("a", b"1")
    source = ba.lines(f"hf://datasets/me/set/data/{name}", storage_options=options)
    web.fault = lambda path, start: put("a", b"2")
    with pytest.raises(ba.FileChangedError):
        source.head()


@pytest.mark.parametrize("name", ["*", "a"])
def test_a_resume_on_the_hub(hub, tmp_path, name):
    put, options = hub
    put("a", numbered(1000))
    source = ba.lines(f"hf://datasets/me/set/data/{name}", storage_options=options)
    arguments = {"checkpoint": tmp_path / "job", "workers": 0, "batch_bytes": 800}
    with pytest.raises(ZeroDivisionError):
        source.reduce(lambda batch: 1 / (batch.start < 4000), max, **arguments, checkpoint_key=1)
    put("a", numbered(1000)[::-1])
    with pytest.raises(ba.FileChangedError):
        source.reduce(lambda batch: 1, max, **arguments, checkpoint_key=1)
