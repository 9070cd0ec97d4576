"""The set-up of docs/how-to/team.md, for real on loopback. It stops at the first claim that does not hold.

    pip install --constraint constraints.txt --editable '.[s3,team]'
    python benchmarks/team_trial.py [--artifacts s3://BUCKET/EMPTY_FOLDER]

It needs PostgreSQL's programs, on the PATH or where Debian puts them. The last step waits five minutes.
For --artifacts, set AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and, for a server of your own, AWS_ENDPOINT_URL.
"""

import argparse
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import fsspec
import psutil
import requests
from PIL import Image

from trainshed.addresses import LOOPBACK, loopback_url
from trainshed.deployments.servers import QUIET_ENVIRONMENT, bind, is_healthy, wait_until
from trainshed.workers.process import Child

DEPLOYMENTS = Path(__file__).parents[1] / "deployments"
PASSWORDS = {name: secrets.token_hex(16) for name in ("postgres", "prefect", "admin", "trainer", "reader")}
OWN_FILES = {
    "recipe/train/quick.yaml": "# @package _global_\ndefaults: [digits, _self_]\ntrain: {epochs: 1}\n",
    "schedule/often.yaml": "recipe: train/quick\ninterval: 30s\ntimezone: UTC\noverrides: [model=mlp]\n",
}
ENDLESS = ["model=mlp", "train.epochs=1000000", "train.patience=null"]


def holds(claim: str, evidence: object, output: str = "") -> None:
    if not evidence:
        raise SystemExit(f"FAILED: {claim}\n{output}")
    print(f"ok: {claim}", flush=True)


def eventually(question: Callable[[], Any], seconds: float = 300) -> Any:
    deadline = time.monotonic() + seconds
    while not (answer := question()) and time.monotonic() < deadline:
        time.sleep(1)
    return answer


def free_port() -> int:
    with bind(0) as listener:
        return int(listener.getsockname()[1])


class Team:
    """The servers, the workers and the people, each with a home of its own under `root`."""

    def __init__(self, root: Path, stack: ExitStack, bucket: str | None) -> None:
        self.root, self.stack, self.bucket = root, stack, bucket
        self.bucket_login: dict[str, str] = {}
        if bucket:
            PASSWORDS["bucket"] = os.environ["AWS_SECRET_ACCESS_KEY"]
            self.bucket_login = {"AWS_SECRET_ACCESS_KEY": PASSWORDS["bucket"]}
            os.environ["AWS_SECRET_ACCESS_KEY"] = "only-the-server-has-the-right-one"
        self.ports = {name: free_port() for name in ("postgres", "prefect", "mlflow")}
        self.api, self.mlflow = (
            f"{loopback_url(self.ports['prefect'])}/api",
            loopback_url(self.ports["mlflow"]),
        )
        self.database = f"prefect:{PASSWORDS['postgres']}@{LOOPBACK}:{self.ports['postgres']}/postgres"

    def postgres(self, program: str, *arguments: str, **options: Any) -> None:
        debians = Path("/usr/lib/postgresql").glob(f"*/bin/{program}")
        if not (found := shutil.which(program) or max(debians, default=None)):
            raise SystemExit(f"PostgreSQL's {program} is not installed.")
        with (self.root / f"{program}.log").open("ab") as log:
            user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
            subprocess.run([found, *arguments], stdout=log, user=user, cwd="/", check=True, **options)

    def start_postgres(self) -> None:
        folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "password").write_text(PASSWORDS["postgres"])
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
        data = f"--pgdata={folder}/data"
        login = ["--username=prefect", f"--pwfile={folder}/password", "--auth=scram-sha-256"]
        self.postgres("initdb", data, "--encoding=UTF8", *login)
        self.postgres("pg_ctl", "start", data, f"--options=-h {LOOPBACK} -p {self.ports['postgres']} -k ''")
        self.stack.callback(self.postgres, "pg_ctl", "stop", data)

    def start_prefect(self) -> Child:
        server = self._start(
            "prefect-server",
            f"prefect server start --host {LOOPBACK} --port {self.ports['prefect']} --no-ui",
            PREFECT_API_URL=self.api,
            PREFECT_SERVER_DATABASE_CONNECTION_URL=f"postgresql+asyncpg://{self.database}",
            PREFECT_SERVER_API_AUTH_STRING=f"team:{PASSWORDS['prefect']}",
            PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE="prefect.server.concurrency.lease_storage.filesystem",
        )
        wait_until("Prefect's server", server, lambda: is_healthy(self.ports["prefect"], "/api/health"))
        return server

    def start_mlflow(self) -> None:
        server = self._start(
            "mlflow-server",
            f"mlflow server --app-name basic-auth --host {LOOPBACK} --port {self.ports['mlflow']} --workers 1"
            f" --backend-store-uri sqlite:///mlflow.db --artifacts-destination {self.bucket or 'artifacts'}",
            **self.bucket_login,
            MLFLOW_AUTH_ADMIN_PASSWORD=PASSWORDS["admin"],
            MLFLOW_FLASK_SERVER_SECRET_KEY=secrets.token_hex(16),
            MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
        )
        wait_until("MLflow's server", server, lambda: is_healthy(self.ports["mlflow"], "/health"))
        for user in ("trainer", "reader"):
            self.as_admin(f"create_user('{user}', os.environ['NEW'])", NEW=PASSWORDS[user])

    def start_worker(self, name: str) -> Child:
        return self._start(name, "prefect worker start --pool trainshed", **self.login("trainer"))

    def login(self, user: str) -> dict[str, str]:
        return {
            "PREFECT_API_URL": self.api,
            "PREFECT_API_AUTH_STRING": f"team:{PASSWORDS['prefect']}",
            "MLFLOW_TRACKING_URI": self.mlflow,
            "MLFLOW_TRACKING_USERNAME": user,
            "MLFLOW_TRACKING_PASSWORD": PASSWORDS[user],
        }

    def command(
        self, *words: str, user: str = "trainer", status: int = 0, cwd: Path | None = None, **changed: str
    ) -> str:
        """What it printed, on standard output if it is to succeed."""
        environment = os.environ | self._home(user) | self.login(user) | changed
        done = subprocess.run(
            [Path(sys.executable).with_name(words[0]), *words[1:]],
            env={name: value for name, value in environment.items() if value or name in QUIET_ENVIRONMENT},
            cwd=cwd,
            capture_output=True,
            text=True,
        )
        with (self.root / "commands.log").open("a") as log:
            print(*words, "\n", done.stdout, done.stderr, file=log)
        if done.returncode != status:
            raise SystemExit(f"FAILED: {words} ended with {done.returncode}\n{done.stdout}{done.stderr}")
        return done.stderr if status else done.stdout

    def as_admin(self, call: str, **environment: str) -> None:
        client = "import os; from mlflow.server.auth.client import AuthServiceClient as Client"
        self.command("python", "-c", f"{client}; Client('{self.mlflow}').{call}", user="admin", **environment)

    def run(self, overrides: list[str], *options: str) -> str:
        parameter = f"overrides={json.dumps(overrides)}"
        return self.command("prefect", "deployment", "run", "train/digits", "-p", parameter, *options)

    def ask_prefect(self, path: str, **body: Any) -> Any:
        answer = requests.post(f"{self.api}/{path}", json=body, auth=("team", PASSWORDS["prefect"]))
        answer.raise_for_status()
        return answer.json()

    def runs(self, deployment: str, state: str) -> list[dict[str, Any]]:
        wanted = {"deployments": {"name": {"any_": [deployment]}}}
        return self.ask_prefect(
            "flow_runs/filter", **wanted, flow_runs={"state": {"name": {"any_": [state]}}}
        )

    def aliases(self) -> dict[str, int]:
        listed = json.loads(self.command("trainshed", "models", "digits", "--json", user="reader"))
        return {alias: each["version"] for each in listed["versions"] for alias in each["aliases"]}

    def copy_artifacts(self) -> Path:
        """Return the folder of MLflow's artifacts. Those in a bucket are copied into it first."""
        if self.bucket:
            store = fsspec.filesystem(
                "s3",
                key=os.environ["AWS_ACCESS_KEY_ID"],
                secret=PASSWORDS["bucket"],
                use_listings_cache=False,
            )
            store.get(f"{self.bucket.rstrip('/')}/", f"{self.root}/artifacts/", recursive=True)
        return self.root / "artifacts"

    def _home(self, name: str) -> dict[str, str]:
        return {"TRAINSHED_HOME": str(self.root / name), "PREFECT_HOME": str(self.root / name / "prefect")}

    def _start(self, name: str, command: str, **environment: str) -> Child:
        (self.root / name).mkdir(exist_ok=True)
        child = Child(
            *command.split(), log=self.root / f"{name}.log", environment=self._home(name) | environment
        )
        self.stack.callback(lambda: child.is_running() and child.stop())
        return child


def try_without_credentials(team: Team) -> None:
    for what, answer in {
        "Prefect's API": requests.post(f"{team.api}/deployments/filter"),
        "MLflow's registry": requests.get(f"{team.mlflow}/api/2.0/mlflow/registered-models/search"),
        "MLflow's artifact store": requests.get(f"{team.mlflow}/api/2.0/mlflow-artifacts/artifacts"),
    }.items():
        holds(f"{what} answers 401 without credentials", answer.status_code == 401)
    for setting, words in {
        "PREFECT_API_AUTH_STRING": ("run", "train/digits"),
        "MLFLOW_TRACKING_PASSWORD": ("models",),
    }.items():
        for state, value in {"missing": "", "wrong": "some:guess"}.items():
            said = team.command("trainshed", *words, status=2, **{setting: value})
            holds(f"`trainshed {words[0]}` names {setting} when it is {state}", setting in said, said)


def train_two_versions(team: Team) -> Child:
    team.command("prefect", "work-pool", "create", "trainshed", "--type", "process")
    team.command("prefect", "--no-prompt", "deploy", "--all", cwd=DEPLOYMENTS)
    first = team.start_worker("first-worker")
    team.run(["model=mlp", "train.epochs=1", "train.lr=3e-4"], "--watch")
    holds("a run on the work pool registers a champion", team.aliases() == {"champion": 1})
    first.stop()
    shutil.rmtree(team.root / "first-worker")

    second = team.start_worker("second-worker")
    team.run(["model=mlp"], "--watch")
    holds("a worker with an empty home gates a better version in", team.aliases() == {"champion": 2})
    print(team.command("trainshed", "models", "digits", user="reader"))
    Image.new("L", (8, 8)).save(team.root / "blank.png")
    answer = json.loads(team.command("trainshed", "predict", "digits", "blank.png", user="reader"))
    holds("a reader predicts with the champion", answer["label"].isdigit())
    if team.bucket:
        holds("no machine holds a registered model", not any(team.root.rglob("MLmodel")))
        holds("the bucket holds both", len(list(team.copy_artifacts().rglob("MLmodel"))) == 2)
    holders = {file.relative_to(team.root).parts[0] for file in team.root.rglob("MLmodel")}
    holds("only MLflow's server holds the registered models", holders == {"artifacts"}, str(holders))
    return second


def roll_back(team: Team) -> None:
    said = team.command("trainshed", "promote", "digits", "1", user="reader", status=2)
    holds("a reader may not promote", "does not allow" in said and team.aliases() == {"champion": 2}, said)
    team.as_admin("grant_user_permission('reader', 'registered_model', 'digits', 'MANAGE')")
    team.command("trainshed", "promote", "digits", "1", user="reader")
    holds("with MANAGE on the model, they roll back", team.aliases() == {"champion": 1})
    team.run(["model=mlp"], "--watch")
    holds("the rollback holds through the next run", team.aliases() == {"champion": 1})
    events = team.ask_prefect("events/filter", filter={"event": {"name": ["trainshed.model.promoted"]}})
    versions = [event["payload"]["version"] for event in events["events"]]
    holds("each of the three promotions is an event", versions == [1, 2, 1], str(versions))


def schedule_own_recipe(team: Team) -> None:
    for name, text in OWN_FILES.items():
        (team.root / "conf" / name).parent.mkdir(parents=True, exist_ok=True)
        (team.root / "conf" / name).write_text(text)
    deploy = ("trainshed", "deploy", "trainshed", "--config-dir", "conf")
    print(team.command(*deploy))
    holds(
        "a schedule of our own recipe fires on the pool", eventually(lambda: team.runs("quick", "Completed"))
    )
    (team.root / "conf/schedule/often.yaml").unlink()
    holds("deleting its file removes it", "No schedule is active" in team.command(*deploy))


def kill_a_worker(team: Team, worker: Child, server: Child) -> None:
    team.run(ENDLESS)
    holds("a long run is going", eventually(lambda: team.runs("digits", "Running")))
    completed = len(team.runs("digits", "Completed"))
    team.run(["model=mlp"])
    holds("a second one waits for it", eventually(lambda: team.runs("digits", "AwaitingConcurrencySlot")))
    processes = psutil.Process(worker.process.pid).children(recursive=True)
    worker.process.kill()
    for process in processes:  # As when its machine fails.
        with suppress(psutil.NoSuchProcess):
            process.kill()
    server.stop()
    team.start_prefect()
    team.start_worker("second-worker")
    holds(
        "after a SIGKILL of the worker with its run, and a restart of the server, the waiting run completes",
        eventually(lambda: len(team.runs("digits", "Completed")) > completed, seconds=600),
    )
    print(f"{len(team.runs('digits', 'Running'))} killed run(s) still show as Running")


def look_for_passwords(team: Team) -> None:
    team.postgres("pg_dump", f"postgresql://{team.database}")
    holds("Prefect's runs are in PostgreSQL", ENDLESS[1] in (team.root / "pg_dump.log").read_text())
    team.copy_artifacts()
    files = [file for file in team.root.rglob("*") if file.is_file()]
    leaks = [
        f"{file}" for file in files if any(word.encode() in file.read_bytes() for word in PASSWORDS.values())
    ]
    holds(
        f"no password is in the {len(files)} logs, databases, artifacts and cache files",
        not leaks,
        str(leaks),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--artifacts", help="a folder in an S3 bucket, for MLflow's artifacts")
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith(("PREFECT_", "MLFLOW_"))]:
        del os.environ[name]
    os.environ.update(QUIET_ENVIRONMENT, NO_PROXY=LOOPBACK)
    root = Path(tempfile.mkdtemp(prefix="trainshed-team-"))
    print(f"Logs are in {root}, which is kept if a step fails.", flush=True)
    os.chdir(root)
    with ExitStack() as stack:
        team = Team(root, stack, options.artifacts)
        team.start_postgres()
        server = team.start_prefect()
        team.start_mlflow()
        try_without_credentials(team)
        worker = train_two_versions(team)
        roll_back(team)
        schedule_own_recipe(team)
        kill_a_worker(team, worker, server)
        look_for_passwords(team)
    shutil.rmtree(root)


if __name__ == "__main__":
    main()
