import io

from rich.console import Console

from trainshed.events import Progress
from trainshed.search.report import TrialTable, leaderboard_markdown
from trainshed.search.space import SearchSettings
from trainshed.search.trials import Trial, best_first, ranking_warnings


def trial(number, accuracy=0.9, loss=0.5, **given):
    fields = {
        "point": {"act": number},
        "overrides": [f"act=[red]|*{number}"],
        "status": "completed",
        "metrics": {"val_accuracy": accuracy, "val_loss": loss},
        "beats_baseline": True,
        "model_digest": str(number),
    }
    return Trial(number=number, **fields | given)


def test_trials_are_ranked_by_the_metric_and_then_by_the_loss():
    trials = [
        trial(1, status="failed"),
        trial(2, 0.8),
        trial(3, 0.9),
        trial(4, 0.9, 0.4),
        trial(5, status="pruned"),
    ]
    assert [each.number for each in best_first(trials, "val_accuracy", True)] == [4, 3, 2, 5, 1]
    assert [each.number for each in best_first(trials, "val_accuracy", False)] == [2, 4, 3, 5, 1]


def test_the_very_same_accuracy_three_times_is_noticed():
    stuck = [trial(number, 33 / 35, beats_baseline=False) for number in (1, 2, 4)]
    assert list(ranking_warnings([*stuck, trial(3, 0.97)], "val_accuracy")) == [
        "Trials 1, 2, 4 did not beat the baseline on the validation data.",
        "Trials 1, 2, 4 have the very same val_accuracy, 0.942857. They may give one answer to everything.",
    ]
    assert list(ranking_warnings([trial(1, 0.8), trial(2, 0.9)], "val_accuracy")) == []


def test_an_axis_that_changes_nothing_is_named():
    assert list(ranking_warnings([trial(1), trial(2, model_digest="1")], "val_loss")) == [
        "Trials 1, 2 gave the very same model, so act changed nothing there."
    ]


def test_values_stay_text_in_markdown_and_in_the_live_table_which_keeps_running_trials_in_sight():
    assert r"| \[red]\|\*1 |" in leaderboard_markdown([trial(1)], "val_loss", "")
    board = TrialTable(SearchSettings(recipe=""), ["act"], total=9)
    board.trials = {1: trial(1, loss=0.7), 2: trial(2, loss=0.2), 3: trial(3, status="running", metrics={})}
    board.trials[2].overrides.append("size=1000000000")
    board.progress[3] = Progress("training", 1, 4)
    console = Console(file=io.StringIO(), width=56)
    console.print(board.table(max_rows=2))
    assert [" ".join(line.split()) for line in console.file.getvalue().splitlines()] == [
        "2 of 9 trials have ended",
        "trial status epochs val loss val_loss act",
        "3 training 25% 0 [red]|*3",
        "2 completed 0 0.2000 [red]|*2 1…",
    ]
