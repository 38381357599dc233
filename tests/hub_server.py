"""A stand-in for the Hugging Face Hub on loopback, with its anonymous quotas and a CDN."""

import base64
import json
import re
import threading
import time
from collections import Counter
from urllib.parse import quote, urlencode

from tests.servers import FaultyServer

REPOSITORY = "datasets/org/name"
COMMIT = "c0ffee00" * 5
_PAGE_ENTRIES = 1000


class Cdn(FaultyServer):
    """Serves signed URLs, until `expire()`. With `single_use`, each serves once."""

    def __init__(self, folder, **speed):
        super().__init__(folder, **speed)
        self.single_use = False
        self._valid, self._signed = set(), 0
        self._lock = threading.Lock()

    def sign(self, path):
        with self._lock:
            self._signed += 1
            self._valid.add(f"s~/{self._signed}")
            return f"{self.url}/{quote(path)}?Signature=s~%2F{self._signed}"

    def expire(self):
        self._valid.clear()

    def answer(self, handler, fault):
        signature = handler.query.get("Signature")
        with self._lock:
            is_valid = signature in self._valid
            if self.single_use:
                self._valid.discard(signature)
        if is_valid:
            super().answer(handler, fault)
        else:
            handler.reply(403)


class Hub(FaultyServer):
    """Serves `folder` as every revision of one dataset. `calls` counts requests by kind.

    The quotas are for each fixed window, as the Hub documents them.
    """

    def __init__(self, folder, resolves=3000, api=500, window_seconds=300, **speed):
        super().__init__(folder, **speed)
        self.cdn = Cdn(folder, **speed)
        self.quotas, self.window_seconds = {"resolvers": resolves, "api": api}, window_seconds
        self.calls = Counter()
        self.large_extensions, self._large = (), {}
        """Files with these extensions are uploaded by Git LFS, before their commit."""
        self._used, self._began, self._lock = Counter(), time.monotonic(), threading.Lock()
        self.options = {"endpoint": self.url, "token": "hf_test"}

    def link(self, revision="main"):
        return f"{self.url}/{REPOSITORY}/resolve/{revision}"

    def __enter__(self):
        self.cdn.__enter__()
        return super().__enter__()

    def __exit__(self, *exception):
        self.cdn.__exit__()
        super().__exit__()

    def answer(self, handler, fault):
        path = handler.record.path
        kind = "resolvers" if "/resolve" in path else "api"
        with self._lock:
            window, elapsed = divmod(time.monotonic() - self._began, self.window_seconds)
            self._used[kind, window] += 1
            is_over = self._used[kind, window] > self.quotas[kind]
            self.calls["over quota" if is_over else kind] += 1
        if is_over:
            reset = int(self.window_seconds - elapsed) + 1
            handler.reply(429, {"error": "Rate limit"}, {"RateLimit": f'"{kind}";r=0;t={reset}'})
        elif match := re.fullmatch(rf"/{REPOSITORY}/resolve/[^/]+/(.+)", path):
            self._resolve(handler, match[1])
        elif match := re.fullmatch(rf"/api/resolve-cache/{REPOSITORY}/\w+/(.+)", path):
            handler.send_file(self.folder / match[1], fault)
        elif match := re.fullmatch(rf"/api/{REPOSITORY}/(tree|preupload|commit)/[^/]+/?(.*)", path):
            getattr(self, f"_{match[1]}")(handler, match[2])
        elif path == f"/{REPOSITORY}.git/info/lfs/objects/batch":
            self._batch(handler)
        elif path.startswith("/large/"):
            self._large[path.removeprefix("/large/")] = handler.body
            handler.reply(200)
        else:
            handler.reply(401, {}, {"X-Error-Message": "Invalid username or password."})

    def _resolve(self, handler, name):
        if not (self.folder / name).is_file():
            handler.reply(404, {}, {"X-Error-Code": "EntryNotFound"})
        elif name.endswith(".json"):  # kept in git, and not in large-file storage
            target = f"/api/resolve-cache/{REPOSITORY}/{COMMIT}/{quote(name)}"
            handler.reply(307, b"", {"Location": target})
        else:
            handler.reply(302, b"", {"Location": self.cdn.sign(name)})

    def _tree(self, handler, name):
        if not (folder := self.folder / name).is_dir():
            return handler.reply(404, {}, {"X-Error-Code": "EntryNotFound"})
        is_recursive = handler.query.get("recursive", "").lower() == "true"
        paths = sorted(folder.rglob("*") if is_recursive else folder.iterdir())
        end = int(handler.query.get("cursor", 0)) + _PAGE_ENTRIES
        entries = [
            {"type": "file" if path.is_file() else "directory"}
            | {"path": path.relative_to(self.folder).as_posix()}
            for path in paths[end - _PAGE_ENTRIES : end]
        ]
        query = urlencode(handler.query | {"cursor": end})
        more = {"Link": f'<{self.url}{quote(handler.record.path)}?{query}>; rel="next"'}
        return handler.reply(200, entries, more if end < len(paths) else {})

    def _preupload(self, handler, _):
        files = json.loads(handler.body)["files"]
        modes = [
            {"path": file["path"], "shouldIgnore": False}
            | {"uploadMode": "lfs" if file["path"].endswith(self.large_extensions) else "regular"}
            for file in files
        ]
        handler.reply(200, {"files": modes})

    def _batch(self, handler):
        objects = [
            each | {"actions": {"upload": {"href": f"{self.url}/large/{each['oid']}"}}}
            for each in json.loads(handler.body)["objects"]
        ]
        handler.reply(200, {"transfer": "basic", "objects": objects})

    def _commit(self, handler, _):
        self.calls["commits"] += 1
        for line in map(json.loads, handler.body.splitlines()):
            if line["key"] in ("file", "lfsFile"):
                path, value = self.folder / line["value"]["path"], line["value"]
                path.parent.mkdir(parents=True, exist_ok=True)
                is_large = line["key"] == "lfsFile"
                path.write_bytes(
                    self._large[value["oid"]] if is_large else base64.b64decode(value["content"])
                )
            elif line["key"] == "deletedFile":
                (self.folder / line["value"]["path"]).unlink()
        url = f"{self.url}/{REPOSITORY}/commit/{COMMIT}"
        handler.reply(200, {"commitUrl": url, "commitOid": COMMIT})
