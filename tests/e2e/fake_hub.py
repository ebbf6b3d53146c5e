"""A Hugging Face hub and its file storage, on two loopback ports."""

import contextlib
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

COMMIT = "c0ffee" + "0" * 34
REPOSITORY = "org/tiny"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        hub = self.server.hub
        path = urlsplit(self.path).path
        on_storage = self.server is hub.storage
        name = unquote(path.split("/", 1 if on_storage else 5)[-1])
        hub.requests.append((self.command, name, on_storage, dict(self.headers)))
        if on_storage:
            return self.send_stored(hub, hub.files[name])
        if hub.hiccups:
            return self.answer(*hub.hiccups.pop(0))
        if hub.refusal:
            return self.answer(*hub.refusal)
        if path == f"/api/models/{REPOSITORY}/revision/main":
            return self.send_listing(hub)
        if not path.startswith(f"/{REPOSITORY}/resolve/"):
            return self.answer(401, {"X-Error-Code": "RepoNotFound"})
        if unquote(path.split("/")[4]) not in ("main", "refs/pr/1", COMMIT):
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        if name not in hub.files:
            return self.answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
        body = hub.files[name]
        etag = f'"{hashlib.sha256(body).hexdigest()}"'
        if name.endswith(".json"):
            return self.answer(200, {"X-Repo-Commit": COMMIT, "ETag": hub.etag or etag}, body)
        facts = {"X-Repo-Commit": COMMIT, "X-Linked-Etag": etag, "X-Linked-Size": len(body)}
        return self.answer(302, facts | {"Location": f"{url_of(hub.storage)}/{name}"})

    do_HEAD = do_POST = do_PUT = do_DELETE = do_GET

    def send_listing(self, hub):
        sized = "blobs=true" in self.path.lower()
        files = [
            {"rfilename": name} | ({"size": len(body)} if sized else {})
            for name, body in hub.files.items()
        ]
        listing = {"id": REPOSITORY, "sha": COMMIT, "siblings": files}
        self.answer(200, {}, json.dumps(listing).encode())

    def send_stored(self, hub, body):
        body += hub.extra
        asked = self.headers.get("Range") if hub.ranges else None
        first, last = (asked or "bytes=0-")[6:].split("-")
        start, end = int(first), int(last) + 1 if last else len(body)
        headers = {"Content-Length": end - start}
        if asked:
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(body)}"
        with contextlib.suppress(ConnectionError):
            self.answer(206 if asked else 200, headers, body[:end][start : hub.cut_at])


def url_of(server):
    return f"http://127.0.0.1:{server.server_port}"


class FakeHub:
    def __init__(self, folder):
        self.files = {path.name: path.read_bytes() for path in folder.iterdir()}
        self.requests = []
        self.refusal = None  # (status, headers) for every request
        self.hiccups = []  # the same, each for one request
        self.cut_at = None  # storage hangs up at this byte
        self.ranges = True
        self.extra = b""
        self.etag = None
        self.front, self.storage = (ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in "ab")
        self.url = url_of(self.front)
        for server in (self.front, self.storage):
            server.hub = self
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def environment(self, others, home):
        """`others`, with this as the only hub and a cache under `home`."""
        kept = {
            k: v
            for k, v in others.items()
            if not k.upper().startswith(("HF_", "HUGGING")) and "PROXY" not in k.upper()
        }
        return kept | {"HF_HOME": str(home), "HF_ENDPOINT": self.url}

    def downloads(self):
        return {name for method, name, _, _ in self.requests if method == "GET"}

    def stop(self):
        for server in (self.front, self.storage):
            server.shutdown()
            server.server_close()
