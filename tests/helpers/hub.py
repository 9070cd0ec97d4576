"""A loopback stand-in for the calls that push to the Hugging Face Hub. Weights go by Git LFS."""

import base64
import hashlib
import http.server
import json
import threading
from contextlib import contextmanager
from urllib.parse import unquote, urlsplit


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        commit = self.path.partition("?")[0].rpartition("/")[2]
        if commit in self.server.commits:
            self._answer({"id": "some/model", "sha": commit})
        else:
            self._answer({"error": "No such revision"}, 404, {"X-Error-Code": "RevisionNotFound"})

    def do_PUT(self):
        content = self._body()
        self.server.large[hashlib.sha256(content).hexdigest()] = content
        self._answer({})

    def do_POST(self):
        hub, body, (*_, action, last) = (
            self.server,
            self._body(),
            unquote(urlsplit(self.path).path).split("/"),
        )
        if self.headers["Authorization"] != f"Bearer {hub.token}":
            self._answer({"error": f"Invalid credentials: {self.headers['Authorization']}"}, 403)
        elif last == "create":
            hub.created = json.loads(body)
            self._answer({"url": f"{hub.url}/{hub.created['organization']}/{hub.created['name']}"})
        elif action == "preupload":
            names = [file["path"] for file in json.loads(body)["files"]]
            modes = {name: "lfs" if name.endswith("safetensors") else "regular" for name in names}
            self._answer(
                {
                    "files": [
                        {"path": name, "uploadMode": mode, "shouldIgnore": False}
                        for name, mode in modes.items()
                    ]
                }
            )
        elif last == "batch":
            upload = {"actions": {"upload": {"href": f"{hub.url}/upload"}}}
            self._answer({"objects": [each | upload for each in json.loads(body)["objects"]]})
        elif action == "commit":
            self._commit(last, body)
        else:
            self._answer({})

    def _commit(self, branch, body):
        hub, files = self.server, [line["value"] for line in map(json.loads, body.splitlines()[1:])]
        hub.branches[branch] = {
            file["path"]: hub.large[file["oid"]] if "oid" in file else base64.b64decode(file["content"])
            for file in files
        }
        hub.commits.append(commit := hashlib.sha1(body + branch.encode()).hexdigest())
        self._answer({"commitOid": commit, "commitUrl": f"{hub.url}/some/model/commit/{commit}"})

    def _body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def _answer(self, value, status=200, headers=None):
        self.send_response(status)
        for name, text in {"Content-Type": "application/json", **(headers or {})}.items():
            self.send_header(name, text)
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def stand_in_hub(token):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as hub:
        hub.url, hub.token = f"http://127.0.0.1:{hub.server_port}", token
        hub.branches, hub.commits, hub.large = {}, [], {}
        threading.Thread(target=hub.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield hub
        hub.shutdown()
