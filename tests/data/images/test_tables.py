import re
import shutil
import unicodedata

import pytest

from support import COLOURS, prepared, prepared_by, warnings, write_classes, write_files, write_image
from trainshed import InputError
from trainshed.config.loading import load_config
from trainshed.data.images.prepare import prepare
from trainshed.data.prepared import open_split
from trainshed.errors import RunError
from trainshed.problems.images.settings import Data
from trainshed.records import SPLITS
from trainshed.tasks.download import download

LABELS = {f"{number}.png": list(COLOURS)[number % 3] for number in range(24)}
TRUTH = {f"shots/{name}": label for name, label in LABELS.items()}
PLAIN = "path,label\n" + "".join(f"{name},{label}\n" for name, label in TRUTH.items())


@pytest.fixture
def photos(tmp_path):
    for seed, (name, label) in enumerate(TRUTH.items()):
        write_image(tmp_path / "photos" / name, label, seed)
    return tmp_path / "photos"


@pytest.fixture
def beside(photos, tmp_path):
    """Prepares the photos with a table that lies beside their folder."""

    def beside(text, source=photos, **settings):
        write_files(tmp_path, {"mine.csv": text})
        return prepared(source, tmp_path, labels=str(tmp_path / "mine.csv"), **settings)

    return beside


def labels_of(dataset, splits=SPLITS):
    return {
        name: dataset.classes[label]
        for rows in (open_split(dataset, split) for split in splits)
        for name, label in zip(rows.names, rows.labels, strict=True)
    }


def test_a_table_gives_what_class_folders_give_however_it_is_named(photos, beside, tmp_path, web):
    for name, label in LABELS.items():
        write_files(tmp_path, {f"classes/{label}/{name}": (photos / "shots" / name).read_bytes()})
    write_files(tmp_path, {"photos/labels.csv": PLAIN, "www/labels.csv": PLAIN})
    archive = shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "photos")
    ways = [
        beside(PLAIN),
        beside(PLAIN, archive),
        prepared(photos / "labels.csv", tmp_path),
        prepared(photos, tmp_path),
        prepared(archive, tmp_path),
        prepared(photos, tmp_path, labels=f"{web.url}/labels.csv"),
    ]
    assert {way.fit_digest for way in ways} == {prepared(tmp_path / "classes", tmp_path).fit_digest}


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PLAIN.replace("\n", "\r\n").replace(",", ";").replace("/", "\\"),
        "Our photos\n\n" + PLAIN.replace("path,label", "File Name,Class").replace(",", " , ") + ",\n",
        PLAIN.replace("path,", "id,").replace("shots/", "").replace(".png", ""),
        "id," + PLAIN.replace("shots/", "7,./shots/"),
        PLAIN.replace("shots/", "C:\\Users\\ann\\photos\\Shots\\").replace(".png", ".PNG"),
        PLAIN.replace("shots/", "photos/shots/", 9) + "shots/23.png,blue\n",
        PLAIN.partition("\n")[2],
        PLAIN.partition("\n")[2].replace("shots/", "").replace(".png", ""),
    ],
    ids=[
        "windows",
        "by hand",
        "ids",
        "an id too",
        "another machine",
        "mixed and repeated",
        "no header",
        "bare ids",
    ],
)
def test_a_table_is_read_as_people_save_it(beside, heard, text):
    assert labels_of(beside(text)) == TRUTH
    assert not re.search("left out|skipped", warnings(heard))


def test_a_table_as_the_source_reaches_outside_its_folder(photos, tmp_path):
    (photos / "shots/0.png").rename(photos / unicodedata.normalize("NFD", "shots/é.png"))
    text = PLAIN.replace("/0.png", "/é.png").replace("shots/", "../photos/shots/")
    write_files(tmp_path, {"lists/all.csv": text.replace("../photos", str(photos), 5)})
    labels = labels_of(prepared(tmp_path / "lists/all.csv", tmp_path))
    assert sorted(labels.values()) == sorted(TRUTH.values())


def test_whole_numbers_are_one_class_however_they_are_written(beside):
    text = PLAIN.replace("red", "1.0", 2).replace("red", "1").replace("green", "2").replace("blue", "10")
    assert beside(text).classes == ["1", "2", "10"]


def test_a_split_column_or_split_folders_are_kept(photos, beside):
    held_out = list(TRUTH)[:3]
    rows = [f"{name},{label},{'Test' if name in held_out else ''}" for name, label in TRUTH.items()]
    assert sorted(labels_of(beside("\n".join(["path,label,split", *rows])), ["test"])) == held_out
    (photos / "val").mkdir()
    for name in held_out:
        shutil.move(photos / name, photos / "val")
    (photos / "shots").rename(photos / "train")
    assert sorted(labels_of(beside(PLAIN.replace("shots/", "")), ["test"])) == [
        f"val/{number}.png" for number in range(3)
    ]


def test_a_test_source_needs_none_of_the_columns_that_are_named(beside, tmp_path):
    text = PLAIN.replace("path,label", "path,colour,use").replace("\n", ",train\n").replace(",train", "", 1)
    evaluation_set = write_classes(tmp_path / "held", 2, first_seed=100)
    dataset = beside(text, test_source=str(evaluation_set), columns={"label": "colour", "split": "use"})
    assert dataset.sizes["test"] == 6


def test_what_is_left_out_is_named(photos, beside, heard):
    write_image(photos / "shots/new.png", seed=99)
    text = PLAIN.replace("/1.png,green", "/1.png,").replace("/2.png,blue", "/2.png,#N/A") + "gone.png,red\n"
    assert TRUTH.keys() - labels_of(beside(text)).keys() == {"shots/1.png", "shots/2.png"}
    assert "2 row(s) have no label, and are left out: mine.csv, line 3, mine.csv, line 4" in warnings(heard)
    assert "are skipped: gone.png (mine.csv, line 26)" in warnings(heard)
    assert "1 image(s) are not in mine.csv, and are left out: shots/new.png" in warnings(heard)


def test_another_folders_file_of_the_same_name_gives_no_label(photos, beside):
    text = PLAIN.replace("shots/0.png,red", "elsewhere/0.png,blue")
    assert labels_of(beside(text, photos / "shots")).keys() == LABELS.keys() - {"0.png"}


def test_a_table_that_changes_during_a_run_is_not_cached_under_its_old_digest(photos, tmp_path):
    def edit_and_prepare(files, data, out):
        write_files(photos, {"labels.csv": PLAIN.replace("red", "tan")})
        return prepare(files, data, out)

    write_files(photos, {"labels.csv": PLAIN})
    with pytest.raises(RunError, match=r"labels\.csv changed while"):
        prepared_by(edit_and_prepare, Data(source=str(photos), image_size=8), tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "where,label\nthere,red\n",
            "has no path. It has: where, label. Set data.columns.path to the column",
        ),
        ("path,label\n", "has no rows under its header"),
        ("path,label\nshots/0.png,\n", "has no label in any row"),
        (PLAIN + ",red\n", "line 26 has no path"),
        (PLAIN + "shots/0.png,blue\n", "is red (mine.csv, line 2) and also blue (mine.csv, line 26)"),
        (PLAIN.replace("shots/", ""), "line 2: 0.png could be any of old/0.png, shots/0.png."),
        (PLAIN.replace(".png", ".jpg"), "as in shots/0.jpg. The file is 0.png, with another extension."),
        (PLAIN.replace(".png", ".jpg", 2), "raise data.max_unreadable_share from 0.05"),
        ("path,label,split\nshots/0.png,red,later\n", "the split later should be train, val, test or empty"),
        ('{"path": "shots/0.png", "label": ["red", "blue"]}', "has several labels: red, blue."),
    ],
)
def test_a_faulty_table_is_explained(photos, beside, text, message):
    write_image(photos / "old/0.png", seed=99)
    with pytest.raises(InputError, match=re.escape(message)):
        beside(text)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.source=all.numbers", "as CSV"),
        ("data.columns.lable=breed", "Did you mean data.columns.label?"),
        ("data.labels=.", "folder"),
    ],
)
def test_what_is_no_table_is_refused_at_once(override, message):
    with pytest.raises(InputError, match=message):
        load_config("train/digits", [override])


@pytest.mark.parametrize("is_the_source", [True, False])
def test_a_changed_label_or_image_changes_the_key(photos, tmp_path, is_the_source):
    table = tmp_path / "mine.csv"
    data = Data(source=str(table)) if is_the_source else Data(source=str(photos), labels=str(table))
    text = PLAIN.replace("shots/", "photos/shots/") + "photos/shots/late.png,red\n"
    changes = [
        lambda: table.write_text(text),
        lambda: table.write_text(text.replace("red", "tan", 1)),
        lambda: write_image(photos / "shots/0.png", seed=98),
        lambda: write_image(photos / "shots/late.png", seed=99),
    ]
    keys = []
    for change in changes:
        change()
        keys.append(download.entry(data).name)
    assert len(set(keys)) == len(changes)
    write_image(tmp_path / "unrelated.png")
    assert download.entry(data).name == keys[-1]


@pytest.mark.parametrize("spelling", ["{}", "{}.0", "{:03}"])
def test_a_numeric_id_finds_its_image_after_a_spreadsheet_or_pandas(photos, beside, tmp_path, spelling):
    for number in range(24):
        (photos / f"shots/{number}.png").rename(photos / f"{number:03}.png")
    text = "id,label\n" + "".join(
        f"{spelling.format(n)},{label}\n" for n, label in enumerate(LABELS.values())
    )
    expected = {name.zfill(7): label for name, label in LABELS.items()}
    assert labels_of(beside(text)) == expected
    write_files(photos, {"ids.csv": text})
    assert labels_of(prepared(photos / "ids.csv", tmp_path)) == expected


def test_labels_that_differ_only_in_leading_zeros_are_reported(beside, heard):
    assert beside(PLAIN.replace("red", "01").replace("green", "1")).classes == ["01", "1", "blue"]
    assert "differ only in leading zeros: 01, 1." in warnings(heard)
