"""The flow on tiny inputs. No test here depends on how long anything took."""

import json
import os

import pytest

import trainshed
from support import PROJECT_FILES, ran
from trainshed.cli.main import main

TOWERS = [
    "data.image_size=16",
    "data.val_share=0.2",
    "model.widths=[2,2]",
    "model.hidden=[8]",
    "strategy.devices=2",
    "train.batch_size=4",
    "benchmark.steps=4",
]


def benchmark(project, recipe, *overrides, **options):
    with project.connected():
        overrides = [f"data.source={project.photos}", *overrides]
        return trainshed.run(f"benchmark/{recipe}", overrides, config_dir=project.root / "conf", **options)


def prefect_artifacts(project, summary):
    from prefect.client.orchestration import get_client
    from prefect.client.schemas.filters import FlowRunFilter

    flow_run = project.mlflow.get_run(summary["mlflow_run_id"]).data.tags["prefect.flow_run_id"]
    with project.connected(), get_client(sync_client=True) as client:
        found = client.read_artifacts(flow_run_filter=FlowRunFilter(id={"any_": [flow_run]}))
    return {artifact.key: artifact.data for artifact in found}


def test_towers_measures_each_point_once_and_reports_it_everywhere(project, capsys, monkeypatch):
    first, again = (benchmark(project, "towers", *TOWERS) for _ in range(2))
    assert ran(first) == ["prepare", "context", "measure", "measure", "measure", "report"]
    assert ran(again) == []
    names = ("fixed_batch", "devices", "simulated", "batch_size")
    assert [tuple(point[name] for name in names) for point in first["points"]] == [
        ("per_device", 1, False, 4),
        ("per_device", 2, True, 8),
        ("global", 1, False, 4),
        ("global", 2, True, 4),
    ]
    one, two = first["points"][:2]
    assert two["efficiency"] == pytest.approx(two["examples_per_second"] / one["examples_per_second"] / 2)
    assert two["peak_memory_mb"] > 100
    assert 0 < two["input_wait_share"] < 1
    assert 1 / 3 <= two["baseline_accuracy"] < 1

    for summary in (first, again):
        parent = summary["mlflow_run_id"]
        for point, measured in zip(summary["points"], first["points"], strict=True):
            child = project.mlflow.get_run(point["mlflow_run_id"])
            assert (child.info.status, child.data.tags["mlflow.parentRunId"]) == ("FINISHED", parent)
            assert child.data.params["simulated"] == json.dumps(point["simulated"])
            assert point["cached"] == (summary is again)
            for name in ("examples_per_second", "efficiency", "val_accuracy", "tracing_seconds"):
                assert child.data.metrics[name] == point[name] == measured[name]
        assert project.artifact(parent, "report/scaling.png").startswith(b"\x89PNG")
        markdown = prefect_artifacts(project, summary)["benchmark"]
        assert "| central_storage | 2 simulated | 8 |" in markdown
        assert markdown.rstrip().endswith(summary["verdict"].splitlines()[-1])

    with project.connected():
        assert main(["run", "benchmark/towers", f"data.source={project.photos}", *TOWERS]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "central_storage 2 simulated 8 " in printed
    assert "Simulated devices share the same cores" in printed
    assert printed.endswith(" ".join(first["verdict"].split()))

    def would_measure(*overrides, **options):
        planned = benchmark(project, "towers", *TOWERS, *overrides, dry_run=True, **options)
        return [
            task["reason"] for task in planned["tasks"] if task["name"] == "measure" and not task["cached"]
        ]

    assert would_measure("train.epochs=99", "benchmark.batches=global") == []
    assert would_measure(refresh=True) == ["--refresh"] * 3
    assert would_measure("benchmark.steps=5") == ["benchmark.steps changed from 4 to 5"] * 3
    monkeypatch.setenv("OMP_NUM_THREADS", str(os.cpu_count() + 1))
    assert would_measure() == ["the hardware changed"] * 3


def test_strategies_gives_a_users_recipe_the_same_scores_on_workers(project):
    overrides = [
        "benchmark.recipe=colours",
        "strategy.devices=2",
        "benchmark.strategies=[one_device,multi_worker]",
        "train.optimizer=sgd",
    ]
    with_batch_norm = PROJECT_FILES["own_model.py"].replace(
        "Doubled()]", "keras.layers.BatchNormalization()]"
    )
    (project.root / "own_model.py").write_text(with_batch_norm)
    summary = benchmark(project, "strategies", *overrides)
    one, workers = summary["points"]
    assert (one["strategy"], workers["strategy"], workers["devices"]) == ("one_device", "multi_worker", 2)
    assert workers["val_loss"] == pytest.approx(one["val_loss"], abs=1e-5)
    assert workers["val_accuracy"] == one["val_accuracy"] > one["baseline_accuracy"]
    assert b"chatter from the model" in project.artifact(summary["mlflow_run_id"], "worker-1.log")
