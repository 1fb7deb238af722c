"""Servers on the loopback address: a small one for HTTP, with delays and faults, and a real one for S3."""

import contextlib
import http.client
import http.server
import os
import random
import re
import socket
import subprocess
import threading
import time
import zlib

from support import ROOT, wait_until

HAS_S3 = (ROOT / "build/seaweedfs/bin/weed").exists()


class WebServer(http.server.ThreadingHTTPServer):
    """`fault(path, start)` may return a status, or one of "drop", "short" and "whole".

    `answers` holds, by path, functions from a request to a status, headers and a body, or None for the usual answer.
    """

    request_queue_size = 128

    def __init__(self, delay=0, bytes_per_second=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.delay, self.bytes_per_second = delay, bytes_per_second
        self.objects, self.tags, self.answers, self.requests = {}, {}, {}, []
        self.fault = lambda path, start: None
        self.ranges = self.lengths = True
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def put(self, path, data):
        self.objects[path], self.tags[path] = data, f'"{zlib.crc32(data)}"'
        return self.url + path

    def handle_error(self, request, address):
        pass  # a client hung up

    def __exit__(self, *details):
        self.shutdown()
        self.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        server, path = self.server, self.path.partition("?")[0]
        asked = server.ranges and re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        time.sleep(server.delay)
        if path in server.answers and (answer := server.answers[path](self)):
            return self.answer(*answer, None)
        fault = server.fault(path, int(asked[1]) if asked else 0)
        if path.endswith("/"):
            names = {name[len(path) :].partition("/")[0] for name in server.objects if name.startswith(path)}
            links = "".join(f'<a href="{name}">' for name in names).encode()
            return self.answer(200, {"Content-Type": "text/html"}, links, None)
        if fault == "drop":
            self.close_connection = True
            return None
        if isinstance(fault, int) or path not in server.objects:
            return self.answer(fault or 404, {}, b"", None)
        data, headers = memoryview(server.objects[path]), {"ETag": server.tags[path]}
        if not asked or fault == "whole":
            return self.answer(200, headers, data, fault)
        if (start := int(asked[1])) >= len(data):
            return self.answer(416, {"Content-Range": f"bytes */{len(data)}"}, b"", None)
        stop = min(int(asked[2] or len(data)) + 1, len(data))
        return self.answer(
            206, headers | {"Content-Range": f"bytes {start}-{stop - 1}/{len(data)}"}, data[start:stop], fault
        )

    def answer(self, status, headers, body, fault):
        server, began = self.server, time.monotonic()
        self.send_response(status)
        for name, value in (headers | ({"Content-Length": len(body)} if server.lengths else {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.close_connection = fault == "short" or not server.lengths
        body = b"" if self.command == "HEAD" else body[: len(body) // 2] if fault == "short" else body
        server.requests.append((self.path, len(body)))
        for at in range(0, len(body), 1 << 18):
            if server.bytes_per_second:
                time.sleep(max(0, began + min(len(body), at + (1 << 18)) / server.bytes_per_second - time.monotonic()))
            self.wfile.write(body[at : at + (1 << 18)])


class StoreProxy(http.server.ThreadingHTTPServer):
    """Stands before an S3 server. Its `options` lead through it.

    `fault(method, path)` may return a status; "drop", to hang up; "lose", to hang up once the server has answered; or
    "short", for half an answer. Any of the `unknown_headers` gets a 501. All requests share one link.
    """

    request_queue_size = 128

    def __init__(self, options, bytes_per_second=None):
        super().__init__(("127.0.0.1", 0), _ProxyHandler)
        self.target, self.bytes_per_second = options["endpoint_url"].removeprefix("http://"), bytes_per_second
        self.options = options | {"endpoint_url": f"http://127.0.0.1:{self.server_port}"}
        self.options["config_kwargs"] = {"retries": {"total_max_attempts": 1}}  # so that the retries are ours
        self.fault, self.unknown_headers, self.requests = lambda method, path: None, (), []
        self._link, self._free_at = threading.Lock(), 0
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def carry(self, nbytes):
        if self.bytes_per_second:
            with self._link:
                self._free_at = done = max(self._free_at, time.monotonic()) + nbytes / self.bytes_per_second
            time.sleep(max(0, done - time.monotonic()))

    handle_error, __exit__ = WebServer.handle_error, WebServer.__exit__


class _ProxyHandler(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm, log_message = "HTTP/1.1", True, _Handler.log_message

    def forward(self):
        proxy, body = self.server, self.rfile.read(length := int(self.headers.get("Content-Length", 0)))
        fault = proxy.fault(self.command, self.path) if len(body) == length else "drop"
        fault = 501 if any(name in self.headers for name in proxy.unknown_headers) else fault
        self.close_connection = isinstance(fault, str)
        proxy.requests.append((self.command, self.path, length))
        if isinstance(fault, int):
            code = {403: "AccessDenied", 503: "SlowDown"}.get(fault, "InternalError")
            return self.answer(fault, [], f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode())
        if fault == "drop":
            return None
        proxy.carry(length)
        headers = {name: value for name, value in self.headers.items() if name.lower() != "expect"}
        with contextlib.closing(http.client.HTTPConnection(proxy.target)) as connection:
            connection.request(self.command, self.path, body, headers)
            data = (answer := connection.getresponse()).read()
        proxy.carry(len(data))
        return None if fault == "lose" else self.answer(answer.status, answer.getheaders(), data, fault == "short")

    def answer(self, status, headers, data, is_short=False):
        self.send_response_only(status)
        headers = {"content-length": len(data)} | {name.lower(): value for name, value in headers}
        for name in headers.keys() - {"transfer-encoding", "connection"}:
            self.send_header(name, headers[name])
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else data[: len(data) // 2] if is_short else data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward


class StoreFolder:
    """A new folder in the bucket. Its `options`, for a source or a method, lead through the `proxy`."""

    def __init__(self, fs, proxy):
        self.fs, self.proxy, self.key = fs, proxy, f"data/{os.urandom(4).hex()}"
        self.url, self.options = f"s3://{self.key}", {"storage_options": proxy.options}

    def objects(self):
        keys = (key for key in self.fs.find(self.key) if key != self.key)  # the server keeps an emptied folder
        return {key.removeprefix(f"{self.key}/"): self.fs.cat_file(key) for key in keys}

    def uploads(self):
        """The keys of those that are open."""
        keys = (upload["Key"] for upload in self.fs.list_multipart_uploads("data"))
        return [key for key in keys if f"data/{key}".startswith(self.key)]


def _are_free(ports):
    with contextlib.ExitStack() as stack, contextlib.suppress(OSError):
        for port in ports:
            stack.enter_context(socket.socket()).bind(("127.0.0.1", port))
        return True
    return False


@contextlib.contextmanager
def s3_server(folder):
    """Gives the storage_options for a server that has the bucket `data`."""
    import s3fs

    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    port = next(
        port for port in random.SystemRandom().sample(range(20_000, 30_000, 8), 50) if _are_free(range(port, port + 8))
    )
    options = {"endpoint_url": f"http://127.0.0.1:{port}", "key": "tester", "secret": "made-up-secret"}

    def is_up():
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    command = [ROOT / "ci/s3", "serve", folder, str(port)]
    with open(folder / "log", "wb") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            wait_until(is_up, 60)
            (fs := s3fs.S3FileSystem(**options)).mkdir("data")
            fs.pipe("data/first", bytes(1 << 20))  # several at once would wait long for the bucket's first volume
            yield options
        finally:
            server.kill()
