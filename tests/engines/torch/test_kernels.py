"""What the loop computes in its own way, against the plain way."""

import numpy as np
import pytest

import muon_reference


@pytest.mark.parametrize("width", [4, 40])
def test_muon_moves_a_hidden_kernel_as_its_paper_does_and_keeps_its_norm(worker, width):
    kernels, steps = muon_reference.made_job(width)
    hidden, head = worker.call(
        "on_torch:muon_steps", settings=muon_reference.SETTINGS, kernels=kernels, steps=steps
    )
    assert hidden == pytest.approx(muon_reference.expected_kernel(kernels, steps), abs=1e-4)
    assert 0.02 < np.abs(head - kernels[1]).max() < 0.032  # Three of Adam's steps.


@pytest.mark.parametrize("p", [0.1, 0.5])
def test_dropout_drops_its_fraction_keeps_the_mean_and_follows_pytorchs_seed(worker, p):
    first, second, again = worker.call("on_torch:drop_ones", p=p)
    assert (first == 0).mean() == pytest.approx(p, abs=0.004)
    assert np.unique(first) == pytest.approx([0, 1 / (1 - p)], abs=1e-4)
    assert ((first == 0) & (second == 0)).mean() == pytest.approx(p**2, abs=0.004)
    assert np.array_equal(first, again)


@pytest.mark.parametrize(
    "mask", [None, [[True, True, False, True]], [[0, -1, -np.inf, 0]], np.tri(4, k=-1, dtype=bool).tolist()]
)
def test_attention_with_dropout_is_on_average_attention_without(worker, mask):
    ours, plain = worker.call("on_torch:attend_both_ways", mask=mask)
    assert ours.mean(axis=0) == pytest.approx(plain[0], abs=0.02)
    assert ours.std(axis=0).mean() > 0.05
