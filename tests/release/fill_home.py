"""Uses a home as a user would, and writes the results to said.json. It runs on the released commit's code."""

import json
import sys
from pathlib import Path

from prefect import get_client
from prefect.client.schemas.schedules import CronSchedule

import trainshed
from forking import forked_workers
from trainshed.cli.main import main

assert Path(trainshed.__file__).is_relative_to(sys.argv[1])


def run(recipe, *overrides):
    return trainshed.run(recipe, overrides, config_dir="conf")


def predict(name, *arguments):
    assert main(["predict", name, *arguments, "--output", f"{name}.jsonl"]) == 0
    return arguments, [json.loads(line) for line in Path(f"{name}.jsonl").read_text().splitlines()]


with forked_workers():
    runs = [run("train/colours"), run("train/colours", "seed=1"), run("train/particles"), run("train/paint")]
    assert main(["promote", "colours", "2"]) == 0
    predictions = {
        "colours": predict("colours", "photos/val"),
        "particles": predict("particles", "jets.npz"),
        "paint": predict("paint", "red,blue"),
    }
runs.append(run("finetune/riddles"))
predictions["riddles"] = predict("riddles", "questions.jsonl")

with get_client(sync_client=True) as client:
    deployment = client.read_deployment_by_name("train/colours")
    client.create_deployment_schedules(deployment.id, [(CronSchedule(cron="0 3 29 2 *"), False)])
    schedules = [each.model_dump(mode="json") for each in client.read_deployment_schedules(deployment.id)]

with Path("models.json").open("w") as sys.stdout:
    assert main(["models", "--json"]) == 0
sys.stdout = sys.__stdout__
said = {"runs": runs, "predictions": predictions, "schedules": schedules}
Path("said.json").write_text(json.dumps(said | json.loads(Path("models.json").read_text())))
