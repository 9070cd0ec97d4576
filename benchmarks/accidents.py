"""What happens to a folder of photos from night to night: healthy changes, and accidents."""

import io
import random
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from PIL import Image

FIRST_CLASSES, MAX_CLASSES, FIRST_PHOTOS = 4, 7, 80  # The other classes are for another task.
WRONG_LABELS = 0.03  # Of the photos as they arrive.
MAX_PHOTOS = 900  # Beyond this, the folder only rolls forward.


class Photo(NamedTuple):
    label: str
    source: Path
    export: str = ""  # How it was written anew, if it was.

    @property
    def path(self) -> str:
        return f"{self.label}/{self.source.stem}{self.export}.jpg"

    def content(self) -> bytes:
        if not self.export:
            return self.source.read_bytes()
        image, written = Image.open(self.source).convert("RGB"), io.BytesIO()
        if self.export == "-thumbnail":
            image.thumbnail((16, 16))
        elif self.export == "-small":
            image = image.resize((image.width * 3 // 4, image.height * 3 // 4))
        image.save(written, "JPEG", quality=80)
        return written.getvalue()


Photos = list[Photo]


class Collection:
    """The photos as they should be, the oldest first. An accident returns a damaged copy."""

    def __init__(self, pool: Path, seed: int) -> None:
        self.random = random.Random(seed)
        self.unused = {folder.name: sorted(folder.iterdir()) for folder in sorted(pool.iterdir())}
        for files in self.unused.values():
            self.random.shuffle(files)
        self.order = self.random.sample(list(self.unused), len(self.unused))
        self.classes = self.order[:FIRST_CLASSES]
        self.photos = self._arrive(self.classes, FIRST_PHOTOS)

    def _arrive(self, classes: list[str], each: int) -> Photos:
        photos = [Photo(name, self.unused[name].pop()) for _ in range(each) for name in classes]
        return [self._misfiled(photo) if self.random.random() < WRONG_LABELS else photo for photo in photos]

    def _borrow(self, classes: list[str], each: int) -> Photos:
        """Photos for one night. They go back to the pool."""
        return [Photo(name, file) for name in classes for file in self.random.sample(self.unused[name], each)]

    def _misfiled(self, photo: Photo) -> Photo:
        return photo._replace(
            label=self.random.choice([name for name in self.classes if name != photo.label])
        )

    def _per_class(self, low: float, high: float) -> int:
        return round(self.random.uniform(low, high) * len(self.photos) / len(self.classes))

    def more_photos(self) -> None:
        self.photos += self._arrive(self.classes, self._per_class(0.05, 0.2))

    def a_new_class(self) -> None:
        each = self._per_class(0.5, 0.9)
        self.classes = self.order[: len(self.classes) + 1]
        self.photos += self._arrive(self.classes[-1:], each)
        self.random.shuffle(self.photos)  # So that a rolling window takes from every class.

    def mended_labels(self) -> None:
        wrong = [photo for photo in self.photos if photo.label != photo.source.parent.name]
        mended = set(self.random.sample(wrong, min(len(wrong), 6)))
        self.photos = [
            Photo(each.source.parent.name, each.source) if each in mended else each for each in self.photos
        ]

    def the_window_rolls(self) -> None:
        new = self._arrive(self.classes, self._per_class(0.05, 0.2))
        self.photos = self.photos[len(new) :] + new

    def healthy_change(self) -> Callable[[], None]:
        choices = [self.mended_labels, self.the_window_rolls, self.the_window_rolls]
        if len(self.photos) < MAX_PHOTOS:
            choices += [self.more_photos, self.more_photos]
        if len(self.classes) < MAX_CLASSES:
            choices.append(self.a_new_class)
        return self.random.choice(choices)

    def a_class_vanishes(self) -> Photos:
        lost = self.random.choice(self.classes)
        return [photo for photo in self.photos if photo.label != lost]

    def a_sync_stops_in_a_class(self) -> Photos:
        kept = self.a_class_vanishes()
        return kept + sorted(set(self.photos) - set(kept))[:3]

    def two_folders_are_swapped(self) -> Photos:
        first, second = self.random.sample(self.classes, 2)
        labels = {first: second, second: first}
        return [photo._replace(label=labels.get(photo.label, photo.label)) for photo in self.photos]

    def another_task(self) -> Photos:
        return self._borrow(self.order[MAX_CLASSES:], FIRST_PHOTOS)

    def each_is_exported_twice_more(self) -> Photos:
        return [photo._replace(export=export) for photo in self.photos for export in ("", "-again", "-small")]

    def the_learning_rate_is_1e_9(self) -> Photos:
        return self.photos + self._borrow(self.classes, 10)

    def another_task_with_the_same_class_names(self) -> Photos:
        labels = dict(zip(self.order[MAX_CLASSES:], self.classes, strict=False))
        photos = [photo._replace(label=labels[photo.label]) for photo in self.another_task()]
        return photos + self._borrow(self.classes[len(labels) :], FIRST_PHOTOS)

    def four_files_in_ten_are_missing(self) -> Photos:
        return self.random.sample(self.photos, len(self.photos) * 6 // 10)

    def most_files_are_missing(self) -> Photos:
        return self.random.sample(self.photos, len(self.photos) // 5)

    def a_folder_is_copied_into_another(self) -> Photos:
        first, second = self.random.sample(self.classes, 2)
        return self.photos + [photo._replace(label=second) for photo in self.photos if photo.label == first]

    def a_batch_is_filed_at_random(self) -> Photos:
        return self.photos + list(map(self._misfiled, self._borrow(self.classes, self._per_class(0.2, 0.5))))

    def a_batch_goes_into_the_wrong_folder(self) -> Photos:
        right, wrong = self.random.sample(self.classes, 2)
        return self.photos + [
            each._replace(label=wrong) for each in self._borrow([right], self._per_class(0.5, 1))
        ]

    def a_batch_goes_into_a_new_folder(self) -> Photos:
        batch = self._borrow([self.random.choice(self.classes)], self._per_class(0.5, 1))
        return self.photos + [photo._replace(label="new folder") for photo in batch]

    def all_are_written_anew_with_two_folders_swapped(self) -> Photos:
        return [photo._replace(export="-again") for photo in self.two_folders_are_swapped()]

    def a_class_is_replaced_by_thumbnails(self) -> Photos:
        name = self.random.choice(self.classes)
        return [
            photo._replace(export="-thumbnail") if photo.label == name else photo for photo in self.photos
        ]


ACCIDENTS = [
    Collection.a_class_vanishes,
    Collection.a_sync_stops_in_a_class,
    Collection.two_folders_are_swapped,
    Collection.another_task,
    Collection.each_is_exported_twice_more,
    Collection.the_learning_rate_is_1e_9,
    Collection.another_task_with_the_same_class_names,
    Collection.four_files_in_ten_are_missing,
    Collection.most_files_are_missing,
    Collection.a_folder_is_copied_into_another,
    Collection.a_batch_is_filed_at_random,
    Collection.a_batch_goes_into_the_wrong_folder,
    Collection.a_batch_goes_into_a_new_folder,
    Collection.all_are_written_anew_with_two_folders_swapped,
    Collection.a_class_is_replaced_by_thumbnails,
]


class Night(NamedTuple):
    event: str
    is_accident: bool
    photos: Photos
    classes: list[str]  # Those that there really are.
    overrides: list[str]


def plan_nights(pool: Path, count: int, seed: int) -> list[Night]:
    """Two nights in five have an accident, each kind in turn. It is mended by the next night."""
    collection = Collection(pool, seed)
    accidents = collection.random.sample(ACCIDENTS, len(ACCIDENTS))
    unlucky = sorted(collection.random.sample(range(1, count), count * 2 // 5))
    nights = [Night("the first night", False, list(collection.photos), collection.classes, [])]
    for number in range(1, count):
        if number in unlucky:
            event = accidents[unlucky.index(number) % len(accidents)]
            photos = event(collection)
        else:
            event = collection.healthy_change()
            event()
            photos = list(collection.photos)
        overrides = ["train.lr=1e-9"] if event is Collection.the_learning_rate_is_1e_9 else []
        nights.append(
            Night(event.__name__.replace("_", " "), number in unlucky, photos, collection.classes, overrides)
        )
    return nights
