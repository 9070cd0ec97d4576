"""Kills runs at random moments, and checks that repeating the command makes all good. Linux only.

    python benchmarks/soak.py [train] [search] [benchmark] [finetune] [--kills 50] [--seed 0]

A round takes one flow and an empty home. It runs the flow's commands in turn, the second of which meets a
champion. Each is struck at a random moment of an unbroken run's time, and repeated until it gets to its end.
Then the round must have the results of unbroken runs, no live process, nothing still running in MLflow or
Prefect, and a sound store. A home that fails is kept.
"""

import argparse
import json
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import psutil

from scaling import make_images, make_jets, make_questions
from trainshed.cache.digests import file_digest
from watching import WORKER

BLOWS = ("SIGKILL of the flow", "SIGKILL of a worker", "SIGKILL of everything", "SIGTERM", "Ctrl-C")
WEIGHTS = (3, 3, 3, 1, 1)
SECONDS_TO_END = 15
OFTEN = ["train.checkpoint_seconds=0.2", "train.patience=null", "register.name=soak"]
UNFINISHED = "state_type in ('PENDING', 'RUNNING', 'CANCELLING')"


def commands_of(flow: str, folder: Path) -> list[list[str]]:
    folder.mkdir()
    if flow == "benchmark":
        images, _ = make_images(folder, 300)
        sizes = ["model.widths=[2,2]", "model.hidden=[8]", "train.batch_size=8", "benchmark.steps=20"]
        return [["benchmark/towers", f"data.source={images}", "strategy.devices=2", *sizes]]
    if flow == "search":
        jets, (_, *sizes) = make_jets(folder, 2000)
        axes = ["search.space=null", "train.lr=1e-3,3e-3,1e-2", "train.epochs=6", "train.batch_size=32"]
        return [["search/pfn", f"data.source={jets}", *sizes, *axes, *OFTEN]]
    source, recipe = make_images(folder, 1500) if flow == "train" else make_questions(folder, 800)
    job = [*recipe, f"data.source={source}", "train.batch_size=8", *OFTEN]
    job += ["train.epochs=10", "train.augment.flip=true"] if flow == "train" else ["model.dropout=0.1"]
    return [[*job, f"seed={seed}"] for seed in (0, 1)]


class Home:
    def __init__(self, folder: Path) -> None:
        self.folder, self.said_before = folder, 0
        folder.mkdir()

    def start(self, command: list[str]) -> subprocess.Popen[bytes]:
        # Without the user's own servers, which would keep these runs.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("MLFLOW", "PREFECT"))}
        own = {name: str(self.folder) for name in ("TRAINSHED_HOME", "PREFECT_HOME", "TMPDIR")}
        with (self.folder / "summary").open("wb") as summary, (self.folder / "said").open("ab") as said:
            self.said_before = len((self.folder / "said").read_text())
            line = [sys.executable, "-m", "trainshed", "run", *command, "--json"]
            return subprocess.Popen(line, stdout=summary, stderr=said, env=inherited | own)

    def processes(self) -> list[psutil.Process]:
        """By their environment, which an orphan keeps."""
        everyone = psutil.process_iter(["environ"])
        return [p for p in everyone if (p.info["environ"] or {}).get("TRAINSHED_HOME") == str(self.folder)]

    def ask(self, database: str, query: str, *values: str) -> list[Any]:
        with closing(sqlite3.connect(self.folder / database)) as connection:
            return connection.execute(query, values).fetchall()

    def result(self) -> dict[str, Any]:
        """All of the last run that should not depend on the kills before it."""
        summary = json.loads((self.folder / "summary").read_bytes())
        curve = "select key, step, value from metrics where run_uuid = ? and key like '%loss' order by 1, 2"
        digests = """select version, json_extract(value, '$."trainshed.model_digest"')
            from model_version_tags where key = 'mlflow.trainshed.identity'"""
        runs = [summary["mlflow_run_id"], *(trial["mlflow_run_id"] for trial in summary["trials"])]
        return {
            "scores": summary["metrics"],
            "curves": [self.ask("mlflow.db", curve, run) for run in runs],
            "weights": sorted(self.ask("mlflow.db", digests)),
            "aliases": sorted(self.ask("mlflow.db", "select alias, version from registered_model_aliases")),
            "points": [(point["name"], point["examples_per_second"] > 0) for point in summary["points"]],
        }

    def faults(self) -> list[str]:
        prefect = "prefect/prefect.db"
        found = {
            "MLflow runs left running": self.ask(
                "mlflow.db", "select name from runs where status = 'RUNNING'"
            ),
            "flow runs left running": self.ask(prefect, f"select name from flow_run where {UNFINISHED}"),
            "task runs left running": self.ask(prefect, f"select name from task_run where {UNFINISHED}"),
            "locks left in the registry": self.ask("mlflow.db", "select key from registered_model_tags"),
            "damaged databases": [
                name
                for name in ("mlflow.db", prefect)
                if self.ask(name, "pragma integrity_check") != [("ok",)]
            ],
            "damaged cache files": [
                manifest.parent / name
                for manifest in self.folder.glob("cache/*/*/entry.json")
                for name, (_, digest) in json.loads(manifest.read_bytes())["files"].items()
                if file_digest(manifest.parent / name) != digest
            ],
            "half-written results": list(self.folder.glob("cache/*/*.partial")),
        }
        return [f"{what}: {items}" for what, items in found.items() if items]


def strike(blow: str, flow: subprocess.Popen[bytes], home: Home, chance: random.Random) -> bool:
    """Whether there was something to hit."""
    with suppress(psutil.NoSuchProcess):
        everyone = home.processes()
        workers = [process for process in everyone if WORKER in process.cmdline()]
        if blow == "SIGKILL of a worker":
            if workers:
                chance.choice(workers).kill()
            return bool(workers)
        flow.send_signal({"SIGTERM": signal.SIGTERM, "Ctrl-C": signal.SIGINT}.get(blow, signal.SIGKILL))
        for process in everyone if blow == "SIGKILL of everything" else ():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        return True
    return False


def seconds_until_gone(flow: subprocess.Popen[bytes], home: Home) -> float:
    started = time.monotonic()
    while flow.poll() is None or home.processes():
        if time.monotonic() - started > SECONDS_TO_END:
            sys.exit(f"Still alive after {SECONDS_TO_END} s: {home.processes()}. See {home.folder}")
        time.sleep(0.05)
    return time.monotonic() - started


class Soak:
    def __init__(self, seed: int) -> None:
        self.kills, self.chance = 0, random.Random(seed)  # The kills that are due so far.
        self.struck: Counter[tuple[str, str]] = Counter()
        self.slowest_end, self.resumed = 0.0, 0

    def see_through(self, command: list[str], seconds: float, home: Home) -> None:
        """A worker's death should not end the run, so then the same process is struck again."""
        flow, deaths = home.start(command), 0
        while self.struck.total() < self.kills and deaths < 2:
            with suppress(subprocess.TimeoutExpired):
                flow.wait(moment := self.chance.uniform(0, seconds))
                break
            [blow] = self.chance.choices(BLOWS, WEIGHTS)
            if not strike(blow, flow, home, self.chance):
                continue
            self.struck[command[0].partition("/")[0], blow] += 1
            last = (home.folder / "said").read_text()[home.said_before :].strip().rpartition("\n")[2]
            print(f"{self.struck.total():3} {command[0]}, {blow} at {moment:.1f} s, after: {last[:60]}")
            deaths += 1
            if blow != "SIGKILL of a worker":
                self.slowest_end = max(self.slowest_end, seconds_until_gone(flow, home))
                flow, deaths = home.start(command), 0
        if flow.wait():
            sys.exit(f"{command[0]} ended with status {flow.returncode}. See {home.folder}")
        seconds_until_gone(flow, home)

    def round(self, commands: list[list[str]], unbroken: list[tuple[float, Any]], home: Home) -> None:
        for command, (seconds, expected) in zip(commands, unbroken, strict=True):
            self.see_through(command, seconds, home)
            wrong = [f"other {name}" for name, value in home.result().items() if value != expected[name]]
            if faults := wrong + home.faults():
                sys.exit("\n".join([*faults, f"See {home.folder}"]))
        self.resumed += (home.folder / "said").read_text().count("resuming from step")
        shutil.rmtree(home.folder)


def run_unbroken(command: list[str], home: Home) -> tuple[float, dict[str, Any]]:
    started = time.monotonic()
    if home.start(command).wait():
        sys.exit((home.folder / "said").read_text())
    return time.monotonic() - started, home.result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("flows", nargs="*", default=["train", "search", "benchmark", "finetune"])
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    # In a script's background, the runs would inherit an ignored Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    scratch, soak, rounds = Path(tempfile.mkdtemp(prefix="soak-")), Soak(options.seed), 0
    for number, flow in enumerate(options.flows, 1):
        commands, home = commands_of(flow, scratch / flow), Home(scratch / f"unbroken-{flow}")
        unbroken = [run_unbroken(command, home) for command in commands]
        soak.kills = options.kills * number // len(options.flows)
        while soak.struck.total() < soak.kills:
            rounds += 1
            soak.round(commands, unbroken, Home(scratch / f"round-{rounds}"))
    for (flow, blow), count in sorted(soak.struck.items()):
        print(f"{flow:10} {blow:22} {count}")
    print(f"No fault in {rounds} rounds. Training resumed from a checkpoint {soak.resumed} times.")
    print(f"All processes were gone within {soak.slowest_end:.1f} s of a blow.")
    shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
