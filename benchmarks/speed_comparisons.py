"""The rows of `bench.py` on start-up, nights, serving, and the race against the first release."""

import base64
import functools
import itertools
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
import requests

from comparisons import HERE, OURS, Round, Side, run_command
from table_comparisons import TableBench
from trainshed.deployments.servers import QUIET_ENVIRONMENT
from trainshed.tracking.location import database_url
from watching import Watched, watched

RELEASE = "fe44aa4"
FIRST_NIGHT = "first night"
PLAIN_TORCH = "PyTorch"


class SpeedBench(TableBench):
    def imagenette(self) -> Iterator[Round]:
        """Each round has another seed. The release runs once, since only its time is wanted."""
        command = run_command("train/imagenette", self.data.imagenette)
        released = _with_accuracy(self._from_nothing(*command, is_released=True))
        for seed in itertools.count():
            yield {OURS: _with_accuracy(self._from_nothing(*command, f"seed={seed}")), RELEASE: released}

    def startup(self) -> Iterator[Round]:
        command = "-m", "trainshed", "run", "train/digits", "--json"
        self._from_nothing("-m", "compileall", "-q", self._released, HERE.parent / "src")
        while True:
            runs = {
                name: self._from_nothing(*command, is_released=name == RELEASE) for name in (OURS, RELEASE)
            }
            yield {name: Side(run.seconds, run.together) for name, run in runs.items()}

    def night(self) -> Iterator[Round]:
        return self._nights(None)

    def night4000(self) -> Iterator[Round]:
        return self._nights(4000)

    def embed(self) -> Iterator[Round]:
        """Seconds for 1,000 photos. Ours is the whole task, with the conversion to ONNX."""
        photos, _ = self._photos(2000)
        while True:
            ours = self._run("train/images", photos, "--refresh")
            [task] = (each for each in ours.result["tasks"] if each["name"] == "embed")
            count = self._history(ours, "embedded_pictures")[0].value
            theirs = self._baseline("embed_torch.py", 640)
            yield {
                OURS: Side(1000 * task["seconds"] / count, ours.largest_worker),
                PLAIN_TORCH: Side(1000 * theirs.result["seconds_per_image"], theirs.together),
            }

    def export(self) -> Iterator[Round]:
        """From the start of `mlflow models serve` to its first answer. The export has its own libraries."""
        photos, [photo, *_] = self._photos(200)
        self._run("train/images", photos, "register.name=served")
        watched(self.home, "-m", "trainshed", "export", "served", folder := self.scratch / "exported")
        venv.create(libraries := self.scratch / "libraries", with_pip=True)
        subprocess.run([libraries / "bin/pip", "install", "-qr", folder / "requirements.txt"], check=True)
        size = sum(file.stat().st_size for file in (libraries / "lib").rglob("*")) / 1e6
        while True:
            ours = self._serve(libraries / "bin", folder, photo)
            yield {
                OURS: replace(ours, score=f"{size:,.0f} MB of libraries"),
                "registered": self._serve(Path(sys.executable).parent, "models:/served@champion", photo),
            }

    def _nights(self, count: int | None) -> Iterator[Round]:
        """The first night runs once. Each round is one more night, with 1% more photos."""
        photos, unused = self._photos(count)
        more = len(list(photos.glob("*/*/*"))) // 100
        command, home = run_command("train/images", photos), Path(tempfile.mkdtemp(dir=self.scratch))
        first = watched(home, *command)
        while len(unused) >= more:
            self._link([unused.pop() for _ in range(more)], photos)
            night = watched(home, *command)
            tasks = ", ".join(f"{each['name']} {each['seconds']:.1f}" for each in night.result["tasks"])
            yield {
                OURS: Side(night.seconds, night.together, tasks),
                FIRST_NIGHT: _with_accuracy(first),
            }

    def _photos(self, count: int | None) -> tuple[Path, list[Path]]:
        """Return a folder with a sample of Imagenette, by default 97% of it, and the other photos."""
        files = sorted(self.data.imagenette.glob("*/*/*"))
        random.Random(0).shuffle(files)
        count, folder = count or int(0.97 * len(files)), Path(tempfile.mkdtemp(dir=self.scratch))
        self._link(files[:count], folder)
        return folder, files[count:]

    def _link(self, files: list[Path], folder: Path) -> None:
        for file in files:
            copy = folder / file.relative_to(self.data.imagenette)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.hardlink_to(file)

    @functools.cached_property
    def _released(self) -> Path:
        """The release's source, from the clone's history."""
        archive = self.scratch / "release.tar"
        subprocess.run(["git", "archive", "-o", archive, RELEASE], cwd=HERE.parent, check=True)
        shutil.unpack_archive(archive, self.scratch / "release")
        return self.scratch / "release" / "src"

    def _from_nothing(self, *arguments: object, is_released: bool = False) -> Watched:
        with tempfile.TemporaryDirectory(dir=self.scratch) as home:
            path = {"PYTHONPATH": str(self._released)} if is_released else {}
            return watched(Path(home), *arguments, environment=path)

    def _serve(self, programs: Path, model: object, photo: Path) -> Side:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        # TensorFlow imports JAX wherever it finds it, and a service would not have it.
        (without := self.scratch / "without").mkdir(exist_ok=True)
        (without / "jax.py").write_text("raise ImportError")
        environment = {
            **os.environ,
            **QUIET_ENVIRONMENT,
            "MLFLOW_TRACKING_URI": database_url("sqlite", self.home / "mlflow.db"),
            "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(without),
        }
        options = "-m", str(model), "--env-manager", "local", "-p", str(port)
        command = [programs / "mlflow", "models", "serve", *options]
        body = {"dataframe_records": [{"image": base64.b64encode(photo.read_bytes()).decode()}]}
        started, answer = time.perf_counter(), None
        server = psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            while answer is None and server.poll() is None:
                time.sleep(0.05)
                with suppress(requests.ConnectionError):
                    answer = requests.post(f"http://127.0.0.1:{port}/invocations", json=body).json()
            seconds = time.perf_counter() - started
            assert answer, f"`mlflow models serve -m {model}` failed"
            # With the libraries' mapped code, which is much of a framework's weight.
            sizes = [each.memory_full_info().pss / 1e6 for each in (server, *server.children(recursive=True))]
            return Side(seconds, sum(sizes))
        finally:
            for process in (*server.children(recursive=True), server):
                process.kill()


def _with_accuracy(run: Watched) -> Side:
    return Side(run.seconds, run.together, f"test {run.result['metrics']['test_accuracy']:.2%}")
