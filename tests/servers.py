"""An HTTP server on loopback that can be slow, and can fail in the ways that real ones do."""

import html
import json
import re
import socket
import struct
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote


@dataclass
class Request:
    path: str
    """Without the query."""
    target: str
    headers: dict
    status: int = 0
    sent: int = 0

    @property
    def range(self):
        return self.headers.get("Range")


class FaultyServer(ThreadingHTTPServer):
    """Serves a folder. `bytes_per_second` caps each connection.

    `fault(request)` may return a status; "cut", "stall", "reset" or "flip" (one wrong bit);
    "silent"; "drip"; "no-range"; "no-length" or "no-length-cut"; "html"; "redirect <url>"; or a
    function that is given the `Handler` and replies. By default it takes the next item of the list
    `faults`, for requests of shards only. `tls` is a server's `SSLContext`.
    """

    request_queue_size = 512
    block_on_close = False

    def __init__(self, folder, latency=0.0, bytes_per_second=None, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.tls = tls
        self.folder = Path(folder)
        self.latency, self.bytes_per_second = latency, bytes_per_second
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        self.log = []
        self.faults = []
        self.stopped = threading.Event()
        self._connections = set()

    def fault(self, request):
        with suppress(IndexError):
            return self.faults.pop(0) if request.path.endswith((".tar", ".gz")) else None

    def answer(self, handler, fault):
        """Reply to a request that no fault has ended. Stand-ins for services replace this."""
        path = self.folder / handler.record.path.lstrip("/")
        if path.is_dir():
            names = sorted(child.name + "/" * child.is_dir() for child in path.iterdir())
            links = (f'<a href="{quote(name)}">{html.escape(name)}</a>' for name in names)
            handler.reply(200, "\n".join(links).encode(), {"Content-Type": "text/html"})
        elif path.is_file():
            handler.send_file(path, fault)
        else:
            handler.reply(404, b"<html>Not found</html>")

    def shard_requests(self):
        return [request for request in self.log if request.path.endswith((".tar", ".gz"))]

    def downloads(self):
        """The path of each request for a whole shard."""
        return [request.path for request in self.shard_requests() if not request.range]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        if not self.stopped.is_set():
            self.stopped.set()
            self.shutdown()
            # A forked child may hold copies of these sockets, so closing them is not enough.
            for connection in [self.socket, *self._connections]:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
            self.server_close()

    def get_request(self):
        connection, address = super().get_request()
        if self.tls:
            connection = self.tls.wrap_socket(
                connection, server_side=True, do_handshake_on_connect=False
            )
        return connection, address

    def process_request(self, request, client_address):
        self._connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request):
        self._connections.discard(request)
        super().close_request(request)

    def handle_error(self, request, client_address):
        pass  # clients hang up on purpose


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        server = self.server
        self.record = Request(unquote(self.path.partition("?")[0]), self.path, dict(self.headers))
        self.query = dict(parse_qsl(self.path.partition("?")[2]))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.log.append(self.record)
        fault = server.fault(self.record)
        time.sleep(server.latency)
        if callable(fault):
            fault(self)
        elif fault == "silent":
            server.stopped.wait(60)
            self.close_connection = True
        elif isinstance(fault, int):
            self.reply(fault, b"<html>Sorry</html>", {"Retry-After": "0"})
        elif fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
            self.close_connection = True
        elif fault == "html":
            self.reply(200, b"<html>Please log in</html>")
        elif fault and fault.startswith("redirect "):
            self.reply(302, b"", {"Location": fault.removeprefix("redirect ")})
        else:
            server.answer(self, fault or "")

    do_HEAD = do_POST = do_PUT = do_CONNECT = do_GET

    def reply(self, status, body=b"", headers=()):
        if not isinstance(body, bytes):
            body = json.dumps(body).encode()
            headers = {"Content-Type": "application/json", **dict(headers)}
        self._begin(status, {"Content-Length": len(body), **dict(headers)})
        if self.command != "HEAD":
            self.wfile.write(body)

    def _begin(self, status, headers):
        self.record.status = status
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def send_file(self, path, fault="", headers=(), byte_range=None):
        """Send what the request asks for, or `byte_range`. A header given as None is left out."""
        stat = path.stat()
        start, end, status = 0, stat.st_size, 200
        headers = {"ETag": f'"{stat.st_mtime_ns}-{stat.st_size}"', **dict(headers)}
        headers = {name: value for name, value in headers.items() if value is not None}
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", byte_range or self.record.range or "")
        if asked and not fault.startswith("no-"):
            start, end, status = int(asked[1]), min(end, int(asked[2] or end) + 1), 206
            if start >= end:
                self.reply(416, b"", {"Content-Range": f"bytes */{stat.st_size}"})
                return
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{stat.st_size}"
        if fault.startswith("no-length"):
            self._begin(status, {**headers, "Connection": "close"})
        else:
            self._begin(status, {**headers, "Content-Length": end - start})
        if self.command == "HEAD":
            return
        while fault == "drip" and not self.server.stopped.wait(0.05):
            self.wfile.write(b"\0")
        if fault in ("cut", "stall", "no-length-cut"):
            end = start + (end - start) // 2
            self.close_connection = True
        self._send_body(path, start, end, flip_at=(end - start) // 2 if fault == "flip" else -1)
        if fault == "stall":
            self.server.stopped.wait(30)

    def _send_body(self, path, start, end, flip_at):
        rate, began, record = self.server.bytes_per_second, time.monotonic(), self.record
        step = min(256 << 10, max(1, int(rate) // 50)) if rate else 256 << 10
        with open(path, "rb") as file:
            file.seek(start)
            while chunk := bytearray(file.read(min(step, end - start - record.sent))):
                if 0 <= flip_at - record.sent < len(chunk):
                    chunk[flip_at - record.sent] ^= 1
                if rate:
                    time.sleep(max(0, began + (record.sent + len(chunk)) / rate - time.monotonic()))
                record.sent += len(chunk)
                self.wfile.write(chunk)
