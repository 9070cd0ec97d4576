import functools
import http.server
import json
import re
import subprocess
import threading
from contextlib import suppress

import pytest

from forking import SHARED_FORKS, sharing_forks
from support import REPOSITORY, Project, free_port, start, write_files

SHARE_KEY = "Zq7xW3kPv9"
NIGHTLY = """\
recipe: train/colours
interval: 100d
timezone: Europe/Berlin
overrides:
  - data.source=growing
  - data.test_share=0.4
  - train.epochs=8
  - register.name=nightly
  - +model.weights=https://host/${oc.env:SHARE_KEY}/weights
"""


def abandon_a_run(home):
    from trainshed.tracking.run import starting_run

    with pytest.MonkeyPatch.context() as patch, suppress(KeyboardInterrupt):
        patch.setenv("TRAINSHED_HOME", str(home))
        with starting_run("train/earlier", "unended") as run:
            raise KeyboardInterrupt
    return run


@pytest.fixture(scope="module")
def up(tmp_path_factory, slow_setup):
    """Shared, since it takes long to start. The last test that uses it stops it."""
    root = tmp_path_factory.mktemp("up")
    Project(root, "").create()
    model = (root / "own_model.py").read_text().replace("width):", "width, weights=None):")
    write_files(root, {"conf/schedule/nightly.yaml": NIGHTLY, "own_model.py": model})
    for arguments in (["init"], ["config", "user.name", "Zoë"]):
        subprocess.run(["git", *arguments], cwd=root, check=True, capture_output=True)
    abandoned = abandon_a_run(root / "home")
    ports = free_port(), free_port()
    options = ["--prefect-port", ports[0], "--mlflow-port", ports[1], "--config-dir", "conf"]
    process = start(
        "up",
        *options,
        cwd=root,
        TRAINSHED_HOME=root / "home",
        SHARE_KEY=SHARE_KEY,
        PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS=1,
        **{SHARED_FORKS: root / "forks"},
    )
    process.root, process.home, process.share_key = root, root / "home", SHARE_KEY
    process.api, process.mlflow = f"http://127.0.0.1:{ports[0]}/api", f"http://127.0.0.1:{ports[1]}"
    process.sharing_forks = functools.partial(sharing_forks, root / "forks")
    process.banner, process.abandoned = "", abandoned
    try:
        while "Ctrl-C" not in process.banner:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            process.banner += line
        yield process
    finally:
        process.kill()
        process.wait()


class _Webhook(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.texts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
        self.send_response(200)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def notifications(up):
    """What the automations in the manual have posted."""
    from prefect.settings import PREFECT_API_URL, temporary_settings  # After the suite has set its home.

    manual = (REPOSITORY / "docs/how-to/schedules.md").read_text()
    with http.server.HTTPServer(("127.0.0.1", 0), _Webhook) as server:
        server.texts = []
        with pytest.MonkeyPatch.context() as patch, temporary_settings({PREFECT_API_URL: up.api}):
            patch.setenv("WEBHOOK_URL", f"http://127.0.0.1:{server.server_port}")
            exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], {})
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.texts
        server.shutdown()
