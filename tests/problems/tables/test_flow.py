"""Nights of `train/table` on a database that grows: the refit, the gate and the holds."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from made_tables import made_sales
from projects import TableProject
from support import command, ran
from trainshed.problems.registered import RegisteredModel

REFIT = ["join", "refit", "promote_refit"]


class Shop(TableProject):
    name = "shop"

    def create(self):
        self.add(made_sales(60))

    def add(self, rows, mode="append"):
        with closing(sqlite3.connect(self.root / "shop.db")) as connection:
            rows.to_sql("sales", connection, index=False, if_exists=mode)

    def settings(self):
        source = [f"data.source=sqlite:///{self.root}/shop.db", "data.query=select * from sales where 1 = 1"]
        return [*source, "data.target=sales", "data.time=day", "register.name=shop"]


@pytest.fixture(scope="module")
def project_class():
    return Shop


def test_the_model_that_passed_is_refitted_on_all_rows_and_the_figures_stay_its_own(project, capsys):
    summary = project.first
    assert ran(summary)[-4:] == ["register", *REFIT]
    assert summary["model"].items() >= {"version": 2, "refit_of": 1, "promoted": True, "champion": 2}.items()
    seen = [len(RegisteredModel(project.model_folder(version=each)).examples) for each in (1, 2)]
    assert seen == [360 - summary["data"]["sizes"]["test"], 360]
    refit, tested = json.loads(command(capsys, "models", "shop", "--json").stdout)["versions"]
    assert (refit["score"], refit["refit_of"]) == (None, 1)
    assert tested["score"] == round(summary["metrics"]["test_rmse"], 4)
    report = {file.path for file in project.mlflow.list_artifacts(summary["mlflow_run_id"], "evaluate")}
    assert report >= {"evaluate/importance.png", "evaluate/residuals.png"}
    importance = json.loads(project.artifact(summary["mlflow_run_id"], "evaluate/importance.table.json"))
    assert [row[0] for row in importance["data"]][::3] == ["price", "rain"]


def test_nights_that_bring_more_rows_no_change_and_a_roll_back(project, capsys):
    later = made_sales(40, first_day=60)
    project.add(later.assign(sales=later.sales + 30, rain=later.rain + 5))
    night = project.run()
    model, gate = night["model"], night["model"]["gate"]
    assert (model["version"], model["refit_of"], project.aliases()) == (4, 3, {"champion": 4})
    assert (gate["champion_version"], gate["examples"], gate["gain"] > 0) == (1, 120, True)
    assert (night["data"]["added"], set(night["data"]["drift"])) == (240, {"rain", "sales"})
    assert project.artifact(night["mlflow_run_id"], "validate/drift.png")

    with closing(sqlite3.connect(project.root / "shop.db")) as connection:
        project.add(pd.read_sql("select * from sales order by price", connection), "replace")
    assert ran(project.run(dry_run=True)) in ([], ["validate"])  # It assumes the last run's champion.
    again = project.run()
    assert (ran(again), again["model"]["version"], again["model"]["promoted"]) == ([], 4, False)

    with project.connected():
        assert command(capsys, "promote", "shop", "2").returncode == 0
    assert not set(REFIT) & {task["name"] for task in project.run()["tasks"]}
    assert (project.aliases(), project.versions()) == ({"champion": 2}, [1, 2, 3, 4])


def test_damage_that_only_the_refit_would_learn_holds_the_version(project):
    later = made_sales(7, first_day=60)
    project.add(later.assign(sales=np.random.default_rng(0).permutation(later.sales), rain=later.rain * 1000))
    summary = project.run("register.min_examples=20")
    in_column, in_labels = summary["model"]["held"]
    assert in_column.startswith("the column rain has jumped in scale")
    assert in_labels.startswith("the newest rows do not follow what it has learnt")
    assert (ran(summary)[-1], project.aliases()) == ("register", {"champion": 2, "challenger": 3})


def test_damage_in_a_night_that_trains_nothing_is_still_held_on_the_next(project):
    project.add((damaged := made_sales(1, first_day=60)).assign(price=damaged.price * 100))
    quiet = project.run("data.test_share=0.213")  # Which leaves the same days to train on.
    assert ran(quiet)[-3:] == ["validate", "evaluate", "register"]
    project.add(made_sales(3, first_day=61))
    night = project.run()
    assert (night["data"]["added"], night["model"]["champion"]) == (24, 2)
    assert night["model"]["held"][0].startswith("the column price has jumped in scale")


def test_a_search_ranks_on_validation_rows_and_refits_its_winner(project):
    space = ["search.space=null", "model.min_data_in_leaf=5,100", "register.name=searched"]
    summary = project.run(*space, recipe="search/table")
    assert summary["best"]["overrides"] == ["model.min_data_in_leaf=5"]
    assert (summary["model"]["version"], summary["model"]["refit_of"]) == (2, 1)
    assert "[min_data_in_leaf: 5]" in next(project.model_folder("searched", 2).rglob("trees.txt")).read_text()
