"""Credentials in a URL or in the environment reach no log, parameter or artifact."""

import base64
import http.server
import json
import logging
import random
import shutil
import threading
import traceback
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import pytest

from support import command, held_by_prefect, write_files
from trainshed import InputError, RunError
from trainshed.config.loading import load_config
from trainshed.config.overrides import redact_override
from trainshed.credentials import hash_secrets, hiding_credentials, redact, without_login
from trainshed.data.locations import normalize

MARK = "Zq7xW"  # Is in every part of every secret here.
PASSWORD, TOKEN = f"{MARK}/{MARK}#{MARK}", f"{MARK}token"


def test_no_part_of_a_password_or_a_query_is_left():
    generator = random.Random(0)
    for _ in range(500):
        password, token = (MARK + MARK.join(generator.choices("@/#?%:'\",=&[ ", k=3)) + MARK for _ in "12")
        url = generator.choice([f"https://me:{password}@host/a.zip", f"http://host:80/a.zip?sig={token}"])
        assert MARK not in redact_override(f"data.source={url}")
        assert MARK not in redact(f"It failed ('{url.replace(' ', '%20')}').")
    assert without_login(f"https://me:p@{PASSWORD}@host:5000/") == "https://host:5000"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("At https://me:pw@host/a?b=c#sha256=12, twice.", "At https://***@host/a?***#sha256=12, twice."),
        ("postgresql://me:pw@host/db?sslpassword=x", "postgresql://***@host/db?***"),
        ("/here/https:/me:pw@host/a.zip", "/here/https:/***@host/a.zip"),
        ("https://host/a@2x.zip http://127.0.0.1:5000/#/runs/1?view=ml /what?.png me@host", None),
    ],
)
def test_the_rest_of_a_text_stays(text, shown):
    assert redact(text) == (shown or text)


def test_the_environments_secrets_are_known_by_their_values(monkeypatch):
    secrets = {
        "MLFLOW_TRACKING_PASSWORD": f"{MARK}-mlflow",
        "PREFECT_API_AUTH_STRING": f"team:{MARK}-prefect",
        "HF_TOKEN": f"hf_{MARK}-hub",
        "HTTPS_PROXY": f"me:{MARK}-proxy@proxy:3128",
        "PHOTOS": f"https://me:{MARK}%40 photos@host/a.zip",
    }
    for name, value in (secrets | {"DB_PASSWORD": "1", "TOKENIZERS_PARALLELISM": "whenever"}).items():
        monkeypatch.setenv(name, value)
    assert MARK not in redact(" ".join([*secrets.values(), f"{MARK}-prefect", f"{MARK}@ photos"]))
    assert redact("1 whenever") == "1 whenever"


def test_a_pasted_password_is_escaped_or_the_way_to_do_it_is_named():
    assert unquote(urlsplit(normalize(f" https://me:{PASSWORD} ?@host/a.zip")).password) == f"{PASSWORD} ?"
    assert normalize("https://me:a@b%2F@host/c@2x.zip") == "https://me:a@b%2F@host/c@2x.zip"
    with pytest.raises(ValueError, match="%2F"):
        normalize("https://me:a/b@c@host/a.zip")
    with pytest.raises(ValueError, match="was hidden"):
        normalize("https://***@host/a.zip")


@pytest.mark.parametrize(
    "typed",
    ["{}", "train.epochs={}", "data.sorce=a,{}", "model={}", "data.source=[{}?a=b,ftp://c]", "a.b=${{{}"],
)
def test_a_refused_override_is_not_repeated_with_its_password(typed):
    with pytest.raises(InputError) as refusal:
        load_config("train/digits", [typed.format(f"https://me:{MARK}@host/a.zip")])
    assert MARK not in "".join(traceback.format_exception(refusal.value))


def test_an_error_that_nobody_foresaw_keeps_its_traceback_and_not_its_secret():
    with (
        pytest.raises(RunError, match=r"(?s)Traceback.*KeyError: 'http://\*\*\*@host'"),
        hiding_credentials(),
    ):
        raise KeyError(f"http://me:{MARK}@host")


@pytest.mark.slow
def test_a_models_secret_option_is_hidden_and_still_tells_two_keys_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("WEIGHTS_TOKEN", TOKEN)
    options = "header: Bearer ${oc.env:WEIGHTS_TOKEN}\napi_key: null\nweights: null\nwidth: 3\n"
    write_files(
        tmp_path, {"model/own.yaml": f"_target_: trainshed.problems.images.models.mlp.mlp\n{options}"}
    )
    typed = ["model=own", f"model.api_key={MARK}-typed", "search.recipe=digits", "search.space=null"]
    axis = f"model.weights='http://host/w?{MARK}1','http://host/w?{MARK}2'"
    config = load_config("search/images", [*typed, axis], tmp_path)
    search, point = config.search, {"weights": f"http://host/w?{MARK}1"}
    keys = [hash_secrets({"model": each.model.to_config()}) for each in search.checked]
    at = {"model.weights": point["weights"]}
    assert MARK not in json.dumps(
        [config.redacted(), search.overrides_at(at), search.train_overrides(at), keys]
    )
    assert keys[0] != keys[1]
    assert config.model.options == point | {
        "header": f"Bearer {TOKEN}",
        "api_key": f"{MARK}-typed",
        "width": 3,
    }


def test_prefects_log_hides_the_login_of_its_own_address():
    from trainshed.runtime.secrets import hide_in_logs

    hide_in_logs()
    record = logging.makeLogRecord({"msg": "View at %s", "args": (f"http://me:{MARK}@host/runs",)})
    assert logging.getLogger("prefect.flow_runs").filter(record)
    assert record.getMessage() == "View at http://***@host/runs"


@pytest.fixture
def private_url(project):
    """Of the project's photos, on a server that wants a login and a token."""
    archive = Path(shutil.make_archive(project.root / "photos", "zip", project.photos)).read_bytes()
    login = f"Basic {base64.b64encode(f'me:{PASSWORD}'.encode()).decode()}"

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            is_let_in = self.headers["Authorization"] == login and self.path == f"/photos.zip?sig={TOKEN}"
            self.send_response(200 if is_let_in else 403)
            self.send_header("Content-Length", str(len(archive)))
            self.end_headers()
            self.wfile.write(archive)

        def log_message(self, *arguments):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield f"http://me:{PASSWORD}@127.0.0.1:{server.server_port}/photos.zip?sig={TOKEN}"
        server.shutdown()


def test_a_run_from_a_private_url_and_a_failed_one_leave_the_secret_nowhere(
    project, private_url, home, capsys, monkeypatch
):
    from prefect import get_client

    home = home.rename(home.with_name("home é?#%41 [a]"))  # Neither a URL nor a pattern.
    monkeypatch.setenv("TRAINSHED_HOME", str(home))
    monkeypatch.setenv("WEIGHTS_TOKEN", TOKEN)
    model = (project.root / "own_model.py").read_text()
    write_files(
        project.root, {"own_model.py": model.replace("width):", "width, header):\n    print(header)")}
    )
    long = f"data.group_by={'x' * 7000}|(.*)"
    run = ["run", "train/colours", "--config-dir", project.root / "conf", "--json", "seed=0", long]
    run += ["+model.header=${oc.env:WEIGHTS_TOKEN}"]
    with project.connected(), get_client(sync_client=True) as client:
        good = command(capsys, *run, f"data.source={private_url}", "register.name=private")
        bad = command(
            capsys, *run, f"data.source={private_url.replace(PASSWORD, quote(f'{MARK}@', safe=''))}"
        )
        assert (good.returncode, bad.returncode) == (0, 2), good.stderr
        assert "403" in bad.stderr
        experiment = project.mlflow.get_experiment_by_name("train/colours").experiment_id
        runs = project.mlflow.search_runs([experiment])[:2]
        in_prefect = "".join(held_by_prefect(client, each.data.tags["prefect.flow_run_id"]) for each in runs)
    assert "data.source=http://***@127.0.0.1" in in_prefect
    assert (runs[1].data.params["seed"], runs[1].data.params["data.group_by"]) == ("0", "x" * 6000)
    assert long.partition("=")[2].encode() in project.artifact(runs[1].info.run_id, "config.yaml")
    assert MARK not in good.stdout + good.stderr + bad.stdout + bad.stderr + in_prefect
    secrets = [text.encode() for text in (f"me:{MARK}", TOKEN)]
    files = {file: file.read_bytes() for file in home.rglob("*") if file.is_file()}
    assert [file for file, content in files.items() if any(secret in content for secret in secrets)] == []


def test_a_deployments_run_hides_its_overrides_as_it_begins_and_can_be_retried(project):
    from prefect import get_client
    from prefect.flow_engine import run_flow

    from trainshed.flows.train import train_flow
    from trainshed.runtime.flow import prefect_flow

    # It gets as far as the config, whose refusal shows whether the whole value has arrived.
    typed = ["seed=1", f"data.source=http://me:{MARK}/@@127.0.0.1/a.zip"]
    with project.connected(), get_client(sync_client=True) as client:
        deployment = client.create_deployment(client.create_flow_from_name("of a test"), "private")
        run = client.create_flow_run_from_deployment(
            deployment, parameters={"recipe": "digits", "overrides": typed}
        )
        for _attempt in range(2):
            with pytest.raises(InputError, match="has no valid host and port"):
                run_flow(prefect_flow("train", train_flow), run, run.parameters)
            run = client.read_flow_run(run.id)
            assert run.parameters["overrides"][0] == "seed=1"
            assert (
                "http://***@127.0.0.1/a.zip (in the Secret block trainshed-" in run.parameters["overrides"][1]
            )
        assert MARK not in held_by_prefect(client, str(run.id))
        client.delete_deployment(deployment)
