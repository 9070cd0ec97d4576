import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from support import command, ran, write_classes
from trainshed.gate.records import Health, Verdict, VerdictBasis
from trainshed.tracking import versions
from trainshed.tracking.registry import LOCK_TAG_PREFIX, find_registry, registry_lock


def listed(capsys, name="colours"):
    rows = json.loads(command(capsys, "models", name, "--json").stdout)["versions"]
    return {row["version"]: row for row in rows}


def test_both_answer_todays_images_each_in_its_own_way(project, capsys):
    from prefect.client.orchestration import get_client
    from prefect.client.schemas.filters import ArtifactFilter

    # The champion knows no blue, reads images at another size, and has a perfect stored score.
    shutil.copytree(project.photos, project.root / "early", ignore=shutil.ignore_patterns("blue"))
    early = project.run("register.name=pets", f"data.source={project.root / 'early'}", "data.image_size=6")
    assert (early["metrics"]["test_accuracy"], early["model"]["gate"]) == (1, None)
    write_classes(project.photos / "val", 12, first_seed=100)
    for seed in range(3):
        (project.photos / f"train/red/{seed}.png").rename(project.photos / f"val/red/{seed}.png")

    summary = project.run("register.name=pets")
    gate = summary["model"]["gate"]
    assert summary["model"]["held"] == []
    assert (gate["examples"], gate["seen_by_champion"], gate["unknown_classes"]) == (36, 3, {"blue": 12})
    assert (gate["champion_score"], gate["challenger_score"]) == (pytest.approx(2 / 3), 1)
    assert 0 < gate["interval"][0] < 1 / 3 < gate["interval"][1]
    assert (summary["model"]["promoted"], project.aliases("pets")) == (True, {"champion": 2})
    assert f"was trained from {project.root / 'early'}" in " ".join(summary["warnings"])

    assert listed(capsys, "pets")[2]["gate"] == gate
    description = project.mlflow.get_model_version("pets", "2").description
    assert all(text in description for text in ("it is better", "0.6667", "95% interval", "blue"))
    with project.connected(), get_client(sync_client=True) as client:
        artifacts = client.read_artifacts(artifact_filter=ArtifactFilter(key={"any_": ["gate"]}))
    assert description in [artifact.data for artifact in artifacts]


def test_a_version_is_decided_once_and_a_rollback_holds(project, home, capsys):
    tie = project.run("seed=1")["model"]
    assert "12 test examples are too few to tell" in tie["verdict"]
    assert project.aliases() == {"champion": 1, "challenger": 2}
    assert not project.run("seed=1", "register.policy=not_worse")["model"]["promoted"]

    write_classes(project.photos / "train", 2, first_seed=50)
    assert project.run("register.policy=not_worse")["model"]["promoted"]
    assert "To go back: trainshed promote colours 3" in command(capsys, "promote", "colours", 1).stdout
    assert ran(project.run("register.policy=not_worse")) == []
    assert command(capsys, "gc", "--max-size", 0).returncode == 0
    again = project.run("register.policy=not_worse")
    assert "train" in ran(again)
    assert (again["model"]["version"], again["model"]["promoted"], again["model"]["champion"]) == (
        3,
        False,
        1,
    )
    assert project.aliases() == {"champion": 1, "challenger": 2}

    # As on a GPU, where the same job gives other weights each time.
    project.mlflow.set_model_version_tag(
        "colours", "3", versions.stored_key(versions.DIGEST_TAG), "other weights"
    )
    assert "repeats the training of version 3" in project.run("register.policy=not_worse")["model"]["verdict"]
    assert project.aliases() == {"champion": 1, "challenger": 4}

    rows = listed(capsys)
    assert [rows[version]["aliases"] for version in (1, 3, 4)] == [["champion"], [], ["challenger"]]
    assert rows[1]["data_digest"] == rows[2]["data_digest"] != rows[3]["data_digest"]
    assert rows[1]["score"] == round(project.first["metrics"]["test_accuracy"], 4)
    assert rows[1]["data_digest"][:12] in command(capsys, "models").stdout
    command(capsys, "promote", "colours", "challenger")
    assert project.aliases() == {"champion": 4}
    for arguments, message in [(["colour", 1], "Did you mean colours"), (["colours", 9], "no version 9")]:
        done = command(capsys, "promote", *arguments)
        assert (done.returncode, message in done.stderr) == (2, True)


def test_of_two_runs_that_finish_together_the_better_is_left_in_place(project):
    # By loss, the longer a model has trained the better it is, and both beat the champion.
    given = ["register.metric=loss", "register.min_examples=10"]
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda epochs: project.run(*given, f"train.epochs={epochs}"), (12, 5)))
    losses = [summary["metrics"]["test_loss"] for summary in (*runs, project.first)]
    assert losses == sorted(losses)
    assert project.aliases()["champion"] == runs[0]["model"]["version"]


def test_machines_that_share_only_the_registry_hold_its_lock_one_at_a_time(project, monkeypatch):
    registry = find_registry("colours")
    source = project.mlflow.get_model_version("colours", "1").source
    rivals = [int(project.mlflow.create_model_version("colours", source).version) for _ in range(4)]
    together = threading.Barrier(len(rivals))

    def beat_the_first(version):
        basis = VerdictBasis(champion=1, data="", health=Health(data="", metric="test_accuracy"))
        rival = registry.version(version)
        together.wait()
        return registry.apply_verdict(rival, Verdict("champion", "better"), basis)

    with ThreadPoolExecutor(len(rivals)) as pool:
        settled = list(pool.map(beat_the_first, rivals))
    assert [version for version, won in zip(rivals, settled, strict=True) if won] == [registry.champion()]

    project.mlflow.set_registered_model_tag("colours", f"{LOCK_TAG_PREFIX}killed", "")
    monkeypatch.setattr("trainshed.tracking.registry.LOCK_EXPIRY_SECONDS", 0)
    registry.promote(1)
    assert (registry.champion(), project.mlflow.get_registered_model("colours").tags) == (1, {})


def test_a_champion_in_the_middle_of_its_promotion_is_read_with_its_verdict(project):
    registry = find_registry("colours")
    source = project.mlflow.get_model_version("colours", "1").source
    number = int(project.mlflow.create_model_version("colours", source).version)
    with ThreadPoolExecutor() as pool, registry_lock(registry.client, "colours"):
        reading = pool.submit(registry.settled_version, number)
        wait([reading], timeout=0.5)  # Time for a reader that ignores the lock to answer too early.
        project.mlflow.set_model_version_tag("colours", str(number), versions.VERDICT_TAG, "better")
    assert reading.result().verdict == "better"
