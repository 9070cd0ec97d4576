import numpy as np
import pytest

from made_jets import make_jets, prepared_jets, write_jets
from trainer import Trainer, largest_difference
from trainshed import InputError
from trainshed.config.loading import load_config
from trainshed.problems.jets.prepared import Jets


@pytest.fixture(scope="module")
def trainer(tmp_path_factory, slow_setup):
    with Trainer(None, tmp_path_factory) as trainer:
        yield trainer


def test_order_padding_and_neighbours_change_nothing_and_it_is_the_masked_form(trainer):
    for seed in range(10):
        random = np.random.default_rng(seed)
        jets, _ = make_jets(random.integers(1, 12), seed, longest=random.integers(2, 30))
        jets[random.random(len(jets)) < 0.1] = 0
        wider = np.pad(jets, [(0, 0), (0, random.integers(1, 50)), (0, 0)])
        shuffled = np.array([random.permutation(jet) for jet in wider])
        batches = [jets, wider, shuffled, jets[-1:]]
        (ours, masked), *others, (alone, _) = trainer.group().call("on_jets:answers", batches=batches)
        for other in [masked, *(answers for answers, _ in others)]:
            assert other == pytest.approx(ours, abs=1e-4)
        assert alone == pytest.approx(ours[-1:], abs=1e-4)
        assert len(np.unique(ours[:, 0])) >= jets.any(axis=(1, 2)).sum()


def test_sharing_a_batch_out_over_the_cores_changes_no_gradient(trainer):
    batches = [[1], [3, 2], [0, 40, 0, 1, 9, 0], [8] * 8, [0, 0, 101]]
    for parts, whole in trainer.group().call("on_jets:in_parts_and_whole", batches=batches):
        assert whole.any()
        assert parts == pytest.approx(whole, abs=1e-5 * np.abs(whole).max().item())


def test_only_the_network_that_shares_its_batches_out_gives_up_tensorflows_threads():
    assert load_config("train/jets").model.tuning == load_config("search/pfn").model.tuning != {}
    assert "TF_NUM_INTRAOP_THREADS" not in load_config("train/digits").model.tuning


def test_the_layers_follow_the_settings(trainer):
    overrides = [
        "model.phi_sizes=[5,4]",
        "model.f_sizes=[3,6]",
        "model.latent_dropout=0.1",
        "model.f_dropouts=[0.2,0.3]",
    ]
    assert trainer.group().call(
        "on_jets:describe", options=load_config("train/jets", overrides).model.options
    ) == [
        *("5 relu HeUniform", "4 relu HeUniform", "drop 0.1"),
        *("3 relu HeUniform", "drop 0.2", "6 relu HeUniform", "drop 0.3", "2 linear GlorotUniform"),
    ]
    with pytest.raises(InputError, match=r"f_dropouts has 2 rate\(s\) and model\.f_sizes has 3"):
        load_config("train/jets", overrides[3:])


def test_generic_features_are_standardised_over_real_training_particles(trainer, tmp_path):
    jets, labels = make_jets()
    jets[..., 3] = 7 * jets.any(axis=2)
    dataset = prepared_jets(write_jets(tmp_path / "a.npz", X=jets, y=labels), tmp_path, features="generic")
    trained, real = trainer.on_jets(dataset), Jets(dataset, "train").features
    assert real[:, 0].min() >= 1
    assert trained["mean"] == pytest.approx(real.mean(axis=0), rel=1e-5)
    assert trained["spread"] == pytest.approx([*real.std(axis=0)[:3], 1], rel=1e-5)


def test_class_weights_balance_the_classes_and_equal_example_weights(trainer, tmp_path):
    jets, labels = make_jets()
    labels[:80] = 0
    plain = prepared_jets(write_jets(tmp_path / "a.npz", X=jets, y=labels), tmp_path, val_share=0)
    first, second = trainer.on_jets(plain, class_weights="balanced")["weight by class"]
    assert first == pytest.approx(second)
    weighed = prepared_jets(
        write_jets(tmp_path / "b.npz", X=jets, y=labels, w=2 + 6 * labels), tmp_path, val_share=0
    )
    by_class = trainer.on_jets(plain, class_weights=[1, 4])
    assert largest_difference(by_class, trainer.on_jets(weighed)) < 1e-6
    assert largest_difference(by_class, trainer.on_jets(plain)) > 1e-3
    with pytest.raises(InputError, match="needs one for each class: 0, 1"):
        trainer.on_jets(plain, class_weights=[1, 2, 3])
