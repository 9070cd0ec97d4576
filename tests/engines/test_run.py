"""`run.log` and `run.checkpoint`, for a user's own loop."""

import pytest

from trainshed.engines.planning import plan_plain
from trainshed.engines.run import Run
from trainshed.errors import InputError
from trainshed.events import Metrics
from trainshed.settings import ModelSettings


@pytest.fixture
def start(tmp_path):
    model = ModelSettings(target="own.fit", options={})
    return lambda: Run(None, plan_plain(), model, None, 0, tmp_path / "model", tmp_path / "checkpoints")


def save(run, text):
    with run.checkpoint() as folder:
        assert list(folder.iterdir()) == []
        (folder / "state").write_text(text)


def test_only_a_whole_checkpoint_is_resumed_and_old_ones_go(start, tmp_path):
    run = start()
    assert run.resume_from is None
    for number in range(12):
        save(run, str(number))
    with pytest.raises(KeyboardInterrupt), run.checkpoint() as folder:
        (folder / "state").write_text("half")
        raise KeyboardInterrupt
    resumed = start()
    save(resumed, "later")
    assert (resumed.resume_from / "state").read_text() == "11"
    assert (start().resume_from / "state").read_text() == "later"
    assert len(list((tmp_path / "checkpoints").glob("saved-*"))) == 2


@pytest.mark.parametrize("logs_first", [True, False])
@pytest.mark.parametrize("first", [0, 1])
def test_a_resumed_run_has_each_step_of_the_curve_once(start, heard, logs_first, first):
    def train(run, epochs, saving):
        for epoch in epochs:
            actions = [lambda epoch=epoch: run.log({"val_loss": 1 / (epoch + 1)}, epoch + first)]
            actions += [lambda: save(run, "")] if epoch in saving else []
            for action in actions if logs_first else actions[::-1]:
                action()

    train(start(), range(4), saving={1})
    heard.clear()
    train(resumed := start(), range(2, 5), saving={})
    assert resumed.outcome.curves == {"val_loss": [1, 1 / 2, 1 / 3, 1 / 4, 1 / 5]}
    assert [event.step for event in heard if isinstance(event, Metrics)] == [1, 2, 3, 4, 5]


def test_a_run_with_no_checkpoint_leaves_no_curve_behind_and_a_name_must_suit_mlflow(start):
    start().log({"loss": 9}, 1)
    (run := start()).log({"loss": 1, "spike": float("nan")}, 2)
    assert run.outcome.curves == {"loss": [1]}
    with pytest.raises(InputError, match="got the name 'p@5'"):
        run.log({"p@5": 1})
