"""A whole job: filter, split, tokenize in lists, label through a slow server, and save. It is killed and resumed."""

import json
import signal
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from packings import read_saved, zstd
from support import run_python, start_python, wait_until

pytest.importorskip("tokenizers")
pytest.importorskip("aiohttp")

FUNCTIONS = """
    import aiohttp, functools, json, tokenizers

    @functools.cache
    def tokenizer():
        made = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{n}": n for n in range(50)}, "w0"))
        made.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
        return made.compile()

    @functools.cache
    def session():
        return aiohttp.ClientSession()

    def is_prose(doc):
        return doc["id"] % 3 > 0

    def split(doc):
        words = doc["text"].split()
        return [{"id": [doc["id"], at], "text": " ".join(words[at : at + 4])} for at in range(0, len(words), 4)]

    def tokenize(chunks):
        encodings = tokenizer().encode_batch([chunk["text"] for chunk in chunks])
        return [chunk | {"ids": list(encoding.ids)} for chunk, encoding in zip(chunks, encodings)]

    async def label(chunk):
        async with session().post(sys.argv[1], json=chunk) as response:
            return chunk | {"label": int(await response.text())}
"""
JOB = """
    stats = ba.ScanStats()
    chunks = ba.jsonl("in").filter(is_prose).flat_map(split).each_batch(tokenize, 32).each(label, concurrency=20)
    chunks.save("out/{shard:03}.jsonl.zst", shard_bytes=30_000, checkpoint="job", workers=2, stats=stats)
    print(json.dumps([step[:4] for step in stats.steps]))
"""
SERIAL = """
    docs = filter(is_prose, map(json.loads, open("all")))
    print(json.dumps([c | {"label": sum(c["ids"])} for doc in docs for chunk in split(doc) for c in tokenize([chunk])]))
"""


class Labeller(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        chunk = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.asked.append(chunk["id"])
        time.sleep(0.05)
        self.send_response(200)
        self.send_header("Content-Length", len(body := b"%d" % sum(chunk["ids"])))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, *_):
        """The client is killed."""


@pytest.mark.long
def test_killed_and_resumed_it_equals_the_serial_loop(make, tmp_path):
    docs = [{"id": n, "text": " ".join(f"w{n * at % 60}" for at in range(12))} for n in range(900)]
    lines = [json.dumps(doc).encode() + b"\n" for doc in docs]
    make(b"".join(lines), "all")
    for shard in range(3):
        make(zstd.compress(b"".join(lines[300 * shard : 300 * shard + 300])), f"in/{shard}.jsonl.zst")

    with Server(("127.0.0.1", 0), Labeller) as server:
        server.asked, url = [], f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, daemon=True).start()
        with start_python(FUNCTIONS + JOB, url, cwd=tmp_path) as first:
            wait_until(lambda: len(server.asked) > 1400 or first.poll() is not None, 60)
            first.send_signal(signal.SIGKILL)
        assert not list(tmp_path.glob("out/*.zst"))
        rows = json.loads(run_python(FUNCTIONS + JOB, url, cwd=tmp_path))
        server.shutdown()

    saved = b"".join(map(read_saved, sorted(tmp_path.glob("out/*"))))
    assert list(map(json.loads, saved.splitlines())) == json.loads(run_python(FUNCTIONS + SERIAL, cwd=tmp_path))
    assert rows == [
        ["is_prose", 900, 600, 0],
        ["split", 600, 1800, 0],
        ["tokenize", 1800, 1800, 0],
        ["label", 1800, 1800, 0],
    ]
    assert len(server.asked) < 1800 + 1000  # 400 calls a second, so this is the last two seconds or so
