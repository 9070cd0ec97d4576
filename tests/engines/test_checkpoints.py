import numpy as np
import pytest

from trainshed.engines.checkpoints import (
    Checkpoint,
    TrainingState,
    checkpoint_file,
    load_checkpoint,
    save_checkpoint,
)


def checkpoint_at(step):
    arrays = [np.full((3, 2), step + index, np.float32) for index in range(2)]
    return Checkpoint(TrainingState(step=step, history=[{"val_loss": 1 / step}]), arrays[:1], arrays[1:])


@pytest.mark.slow
def test_whatever_byte_of_the_newest_is_damaged_a_whole_checkpoint_is_loaded(tmp_path):
    for step in (1, 2):
        save_checkpoint(tmp_path, checkpoint_at(step))
    newest, random = checkpoint_file(tmp_path, 2), np.random.default_rng(0)
    whole, steps = newest.read_bytes(), []
    for place in range(len(whole)):
        changed = bytes([whole[place] ^ random.integers(1, 256)])
        for damaged in (whole[:place], whole[:place] + changed + whole[place + 1 :]):
            newest.write_bytes(damaged)
            loaded = load_checkpoint(tmp_path)
            steps.append(loaded.state.step)
            np.testing.assert_equal(vars(loaded), vars(checkpoint_at(steps[-1])))
    assert steps.count(1) > 0.8 * len(steps)  # The others hit a time stamp or the like.


def test_what_a_kill_left_half_written_goes_with_the_next_checkpoint(tmp_path):
    (tmp_path / ".0123.partial").write_bytes(b"PK")
    assert load_checkpoint(tmp_path) is None
    for step in (1, 2, 3):
        save_checkpoint(tmp_path, checkpoint_at(step))
    assert sorted(tmp_path.iterdir()) == [checkpoint_file(tmp_path, 2), checkpoint_file(tmp_path, 3)]
