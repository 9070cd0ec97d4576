"""`model.pretrained` against a loopback stand-in for the Hugging Face Hub, through the real library."""

import hashlib
import http.server
import json
import threading
import time
from types import SimpleNamespace

import pytest
from huggingface_hub import constants, file_download
from huggingface_hub.utils import _http

from support import warnings
from trainshed import InputError, RunError
from trainshed.weights.pretrained import fetch_pretrained, pin_transformer

NAME, WEIGHTS = "some/model", "model.safetensors"
FILES = {"config.json": b"{}", WEIGHTS: b"weights" * 100}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.partition("?")[0].rpartition("/")[2]
        fault = self.server.faults.get(name) or self.server.faults.get("*")
        if fault == "hangs up":
            return
        if isinstance(fault, tuple):
            self.answer(fault[0], b"{}", {"X-Error-Code": fault[1]})
        elif "/tree/" in self.path:
            tree = [{"type": "file", "path": name, "size": len(FILES[name]), "oid": name} for name in FILES]
            self.answer(200, json.dumps(tree).encode(), {})
        else:
            headers = {"X-Repo-Commit": self.server.commit, "ETag": hashlib.sha1(FILES[name]).hexdigest()}
            self.answer(200, FILES[name], headers, is_cut=fault == "cut")

    do_HEAD = do_GET

    def answer(self, status, body, headers, is_cut=False):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:1] if is_cut else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as hub:
        hub.faults, hub.commit, url = {}, "a" * 40, f"http://127.0.0.1:{hub.server_port}"
        settings = {  # The library has read its environment on import.
            "ENDPOINT": url,
            "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        for retrying in (file_download, _http):
            monkeypatch.setattr(retrying, "time", SimpleNamespace(**vars(time) | {"sleep": lambda _: None}))
        threading.Thread(target=hub.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield hub
        hub.shutdown()


@pytest.mark.parametrize(
    ("faults", "kind", "message"),
    [
        ({"*": (401, "GatedRepo")}, InputError, f"is a gated model. Ask for access at .*/{NAME}, .*HF_TOKEN"),
        ({WEIGHTS: (403, "GatedRepo")}, InputError, "is a gated model"),
        ({"*": (401, "RepoNotFound")}, InputError, "Check the spelling"),
        ({"*": (404, "RevisionNotFound")}, InputError, "has no revision main"),
        ({"*": (404, "EntryNotFound")}, InputError, "is on the Hugging Face Hub, but lacks config.json"),
        ({"*": (403, "")}, InputError, "answered 403. Set HF_TOKEN"),
        ({"*": (503, "")}, RunError, "answered 503. Repeat the command"),
        ({"*": "hangs up"}, RunError, "cannot be reached"),
        ({"config.json": "cut"}, RunError, "the download broke off"),
        ({WEIGHTS: "cut"}, RunError, "the download broke off"),
    ],
)
def test_each_failure_names_its_own_cause_and_the_next_try_is_whole(hub, faults, kind, message):
    hub.faults = faults
    with pytest.raises(kind, match=f"model.pretrained={NAME}.*{message}"):
        fetch_pretrained(pin_transformer(NAME))
    hub.faults = {}
    fetch_pretrained(pretrained := pin_transformer(NAME))
    assert (pretrained.folder / WEIGHTS).read_bytes() == FILES[WEIGHTS]


def test_weights_that_never_came_are_blamed_on_the_hub_and_not_on_the_model(hub):
    pretrained = pin_transformer(NAME)
    hub.faults = {"*": (503, "")}
    with pytest.raises(RunError, match="answered 503"):
        fetch_pretrained(pretrained)


@pytest.mark.parametrize("fault", ["hangs up", (503, ""), (401, "RepoNotFound")])
def test_a_fetched_model_works_without_the_hub_and_says_so(hub, heard, monkeypatch, fault):
    fetch_pretrained(first := pin_transformer(NAME))
    assert pin_transformer(NAME) == first
    hub.faults, hub.commit = {"*": fault}, "b" * 40
    assert pin_transformer(f"{NAME}@{first.digest}").folder == first.folder
    with monkeypatch.context() as patch:
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        assert pin_transformer(NAME) == first
    assert warnings(heard) == ""

    fetch_pretrained(pin_transformer(NAME))
    assert "may have a newer commit" in warnings(heard) and f"{NAME}@{first.digest}" in warnings(heard)
    hub.faults = {}
    assert pin_transformer(NAME).digest == hub.commit


def test_a_run_passes_that_warning_on(hub, project):
    pin_transformer(NAME)
    hub.faults = {"*": (503, "")}
    with pytest.raises(RunError, match="answered 503"):  # Its weights were never fetched.
        project.run(f"model.pretrained={NAME}", recipe="finetune/qa")
    experiment = project.mlflow.get_experiment_by_name("finetune/qa").experiment_id
    (run,) = project.mlflow.search_runs([experiment])
    assert b"may have a newer commit" in project.artifact(run.info.run_id, "warnings.txt")
