"""examples/shapes, which docs/how-to/custom-models.md goes through."""

import json
import re
import runpy
import shutil

from support import REPOSITORY, command

EXAMPLE = REPOSITORY / "examples" / "shapes"


def test_a_copy_of_the_example_learns_and_is_registered(project, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(EXAMPLE, tmp_path / "copy"))
    runpy.run_path("make_shapes.py", run_name="__main__")
    with project.connected():
        done = command(capsys, "run", "train/shapes", "--config-dir", "conf", "--json")
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    assert summary["metrics"]["test_accuracy"] > 0.9 > 0.5 > summary["metrics"]["baseline_accuracy"]
    assert summary["warnings"] == []
    assert project.aliases("shapes") == {"champion": 1}


def test_the_page_shows_the_examples_files_as_they_are():
    page = (REPOSITORY / "docs/how-to/custom-models.md").read_text()
    shown = dict(re.findall(r"`(\S+)`:\n\n```(?:python|yaml)\n(.*?)```", page, re.DOTALL))
    files = [EXAMPLE / "my_models.py", *EXAMPLE.rglob("*.yaml")]
    assert shown == {str(file.relative_to(EXAMPLE)): file.read_text() for file in files}
