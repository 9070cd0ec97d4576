import numpy as np

from trainshed.data.images.augment import Augment, Augmenter

PIXELS = np.random.default_rng(0).integers(0, 256, (200, 8, 8, 1), np.uint8)
ROWS = np.arange(200)


def test_augmentation_follows_the_seed_the_epoch_and_the_example_but_not_the_batch():
    def batch(rows, seed=0, epoch=0):
        return Augmenter(Augment(flip=True, shift=0.25), seed, PIXELS).batch(rows, epoch)

    assert np.array_equal(batch(np.array([7, 3])), batch(ROWS)[[7, 3]])
    assert not np.array_equal(batch(ROWS, epoch=1), batch(ROWS))
    assert not np.array_equal(batch(ROWS, seed=1), batch(ROWS))


def test_about_half_are_mirrored_and_the_rest_untouched():
    batch = Augmenter(Augment(flip=True), 0, PIXELS).batch(ROWS, 0)
    mirrored, same = ((batch == expected).all(axis=(1, 2, 3)) for expected in (PIXELS[:, :, ::-1], PIXELS))
    assert (mirrored ^ same).all()
    assert 80 < mirrored.sum() < 120


def test_shifts_cover_their_reach_and_no_more():
    dots = np.zeros_like(PIXELS)
    dots[:, 4, 4] = 1
    _, down, right, _ = Augmenter(Augment(shift=0.25), 0, dots).batch(ROWS, 0).nonzero()
    assert set(down) == set(right) == {2, 3, 4, 5, 6}


def test_an_image_that_is_mirrored_in_one_epoch_is_not_in_the_next():
    first, second = (Augmenter(Augment(flip=True), 0, PIXELS).batch(ROWS, epoch) for epoch in (2, 3))
    assert np.array_equal(first, second[:, :, ::-1])
