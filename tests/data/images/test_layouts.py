"""Images as data set hosts and labelling tools lay them out. An image's content says what it truly is."""

import gzip
import itertools
import json
import re
from collections import Counter

import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest

import trainshed
from support import prepared, warnings, write_files, write_image
from trainshed import InputError
from trainshed.data.images.layout import find_examples
from trainshed.data.prepared import open_split
from trainshed.data.sources.fetch import open_in_place
from trainshed.events import SourceNote
from trainshed.problems.images.predictor import read_inputs
from trainshed.problems.images.settings import Data
from trainshed.problems.interface import Request

PETS = ["cat", "dog"] * 3


def images(pattern, split="train"):
    """Six, named by a pattern in which {label} and {n} are filled in."""
    return {pattern.format(label=label, n=n): f"{label} {split} {n}" for n, label in enumerate(PETS)}


def table(header, row):
    """In a row, {cat} and {dog} are 1 or 0."""
    cells = [
        {"n": n, "label": label, "cat": int(label == "cat"), "dog": n % 2} for n, label in enumerate(PETS)
    ]
    return "\n".join([header, *(row.format(**each, next=each["n"] + 1) for each in cells)]) + "\n"


@pytest.fixture
def read(tmp_path):
    """Returns the number of images in each split, having checked each one's label and split."""

    def read(*parts, **columns):
        for files in parts:
            write_files(tmp_path / "data", files)
        data = Data(source=str(tmp_path / "data"), columns=columns)
        examples = find_examples(open_in_place(data)["source"], data)
        for example in examples:
            assert example.content.read_text().split()[:2] == [example.label, example.split or "train"]
        return Counter(example.split or "train" for example in examples)

    return read


FOLDERS = {
    "eval": {"train": "train/{label}/{n}.png", "val": "eval/{label}/{n}.png"},
    "dev": {
        "train": "train/{label}/{n}.png",
        "val": "Dev/{label}/{n}.png",
        "test": "hold-out/{label}/{n}.png",
    },
    "joined words": {"train": "trainset/{label}/{n}.png", "test": "testdata/{label}/{n}.png"},
    "years": {"train": "train2017/{label}/{n}.png", "val": "val2017/{label}/{n}.png"},
    "doubled": {"train": "seg_train/seg_train/{label}/{n}.png", "test": "seg_test/seg_test/{label}/{n}.png"},
    "one doubled": {"train": "a/train/images/{label}/{n}.png", "test": "a/test/{label}/x/{n}.png"},
    "below the classes": {"train": "pets/{label}/train/{n}.png", "test": "pets/{label}/test/{n}.png"},
    "inside the classes": {"train": "{label}/{n}.png", "val": "{label}/validation/{n}.png"},
    "beside the classes": {"train": "{label}/{n}.png", "test": "test/{label}/{n}.png"},
    "in a folder called test": {"train": "test/train/{label}/{n}.png", "val": "test/val/{label}/{n}.png"},
}


@pytest.mark.parametrize("layout", FOLDERS)
def test_folders_give_the_classes_and_the_splits_at_any_depth(read, layout):
    parts = [images(pattern, split) for split, pattern in FOLDERS[layout].items()]
    assert read(*parts) == dict.fromkeys(FOLDERS[layout], 6)


@pytest.mark.parametrize("stray", ["pets/test/{n}.png", "pets/seg_pred/seg_pred/{n}.png", "docs/{n}.png"])
def test_images_with_no_label_are_left_out_with_a_warning(read, heard, stray):
    labelled = images("pets/train/{label}/{n}.png") | images("pets/val/{label}/{n}.png", "val")
    assert read(labelled, images(stray)) == {"train": 6, "val": 6}
    assert re.search(f"left out: {stray[:9].removesuffix('{n}.')}", warnings(heard))


@pytest.mark.parametrize(
    "classes", [("car", "train"), ("valid", "invalid"), ("test_tube", "freight_train", "flask")]
)
def test_a_class_may_have_a_splits_word_in_its_name(read, classes):
    files = {f"{name}/{n}.png": f"{name} train {n}" for name in classes for n in range(3)}
    assert read(files) == {"train": len(files)}


SPLITS = {"train": "train", "valid": "val", "test": "test"}
TABLES = {
    "Hugging Face": lambda folder, split: (
        images(f"{folder}/{{n}}.png", split)
        | {f"{folder}/metadata.csv": table("file_name,label", "{n}.png,{label}")}
    ),
    "Roboflow": lambda folder, split: (
        images(f"{folder}/{{n}}.png", split)
        | {f"{folder}/_classes.csv": table("filename, Unlabeled, cat, dog", "{n}.png, 0, {cat}, {dog}")}
    ),
    "Kaggle": lambda folder, split: (
        images(f"{folder}_images/{{n}}.png", split) | {f"{folder}.csv": table("id,breed", "{n},{label}")}
    ),
    "one folder of images": lambda folder, split: (
        images(f"images/{folder[1]}{{n}}.png", split)
        | {f"lists/pets_{folder}.csv.gz": gzip.compress(table("x;y", folder[1] + "{n}.png;{label}").encode())}
    ),
    "lists beside the classes": lambda folder, split: (
        images(f"images/{{label}}/{folder[1]}{{n}}.png", split)
        | {f"meta/{folder}.txt": table("", "{label}/" + folder[1] + "{n}")}
    ),
    "lists beside one table": lambda folder, split: (
        images(f"images/{folder[1]}{{n}}.png", split)
        | {
            f"{folder}.csv": table("image", folder[1] + "{n}.png"),
            "all.csv": "".join(table("image,class", letter + "{n}.png,{label}") for letter in "rae"),
        }
    ),
}


@pytest.mark.parametrize("layout", TABLES)
def test_a_table_for_each_split_gives_the_labels_and_the_splits(read, heard, layout):
    assert read(*(TABLES[layout](*each) for each in SPLITS.items())) == {"train": 6, "val": 6, "test": 6}
    assert warnings(heard) == ""


HELD_OUT = [f"{label}/t{n}.png" for n, label in enumerate(PETS)]


@pytest.mark.parametrize(
    "files",
    [
        {"meta/testlist01.txt": "\n".join(HELD_OUT), "meta/trainval.txt": "cat/0.png"},
        {"clipart_test.txt": "".join(f"{path} {n % 2}\n" for n, path in enumerate(HELD_OUT))},
        {"split.txt": "file\tsplit\n" + "".join(f"{path}\ttest\n" for path in HELD_OUT)},
        {"test.json": json.dumps(HELD_OUT)},
        {"splits.json": json.dumps({"train": ["cat/0.png"], "test": HELD_OUT})},
        {"meta.json": pd.DataFrame({"file": HELD_OUT, "split": "test"}).to_json()},
        {"wide.csv": table("train,test", "{label}/{n}.png,{label}/t{n}.png")},
        {"d/split=test/0.csv": table("path", "{label}/t{n}.png")},
        {
            "d/test/0.csv": table("path", "{label}/t{n}.png"),
            "d/train/0.csv": table("path", "{label}/{n}.png"),
        },
    ],
)
def test_a_list_holds_images_out_however_it_was_saved(read, files):
    assert read(images("{label}/{n}.png"), images("{label}/t{n}.png", "test"), files) == {
        "train": 6,
        "test": 6,
    }


@pytest.mark.parametrize(
    "files",
    [{"train_test_split.txt": "1 0\n2 1\n"}, {"test.txt": "cat/0.png".encode("utf-16")}, {"val.mat": ""}],
)
def test_a_list_of_splits_that_cannot_be_read_is_not_passed_over(read, files):
    with pytest.raises(InputError, match=f"has {next(iter(files))}, which seems to hold examples out"):
        read(images("{label}/{n}.png"), files)
    assert read(split="") == {"train": 6}


def test_a_list_holds_images_out_beside_a_table_that_is_named(tmp_path):
    rows = "".join(f"{n}.png {n % 2}\n" for n in range(6))
    write_files(tmp_path, images("data/{n}.png") | {"data/test.txt": "4.png\n5.png\n", "all.txt": rows})
    data = Data(source=str(tmp_path / "data"), labels=str(tmp_path / "all.txt"))
    examples = find_examples(open_in_place(data)["source"], data)
    assert [(each.label, each.split) for each in examples[3:]] == [("1", None), ("0", "test"), ("1", "test")]


def test_masks_and_unsorted_images_are_no_examples(read):
    stray = images("{label}/masks/{n}.png", "mask") | images("unlabeled/{n}.png", "none")
    assert read(images("{label}/images/{n}.png"), stray) == {"train": 6}


def test_a_table_beside_the_masks_labels_the_images(read):
    masks = images("notes/trimaps/{n}.png", "mask") | {"notes/all.csv": table("id,label", "{n},{label}")}
    assert read(images("images/{n}.png"), masks) == {"train": 6}


def test_a_competitions_test_split_has_no_labels_whatever_its_sample_entry_says(read, heard):
    tables = {
        "train.csv": table("image_id,label", "{n}.png,{label}"),
        "sample_submission.csv": table("image_id,label", "t{n}.png,cat"),
    }
    assert read(images("train_images/{n}.png"), images("test_images/t{n}.png"), tables) == {"train": 6}
    assert warnings(heard) == "Splits with no labels, which are left out: test_images/."
    assert read({"test.csv": table("image_id,width", "t{n}.png,8")}) == {"train": 6}


@pytest.mark.parametrize(
    ("column", "training", "held_out", "split"),
    [
        ("is_valid", "False", "True", "val"),
        ("IsTest", "0", "1", "test"),
        ("is_train", "1", "0", "val"),
        ("Usage", "Training", "PublicTest", "test"),
        ("data set", "train", "dev", "val"),
        ("holdout", "", "x", "test"),
        ("tags", '"train,reviewed"', '"reviewed,test"', "test"),
        ("partition", "", "holdout", "test"),
    ],
)
@pytest.mark.parametrize("pattern", ["{}{{n}}.png", "{{label}}/{}{{n}}.png"])
def test_a_column_holds_images_out_whatever_gives_the_labels(
    read, column, training, held_out, split, pattern
):
    rows = (
        table(f"fname,label,{column}", f"{each[0]}{{n}}.png,{{label}},{each[1]}")
        for each in [("a", training), ("b", held_out)]
    )
    files = images(pattern.format("a")), images(pattern.format("b"), split), {"labels.csv": "".join(rows)}
    assert read(*files) == {"train": 6, split: 6}


@pytest.mark.parametrize(
    ("header", "row", "columns"),
    [
        ("filenames,label", "{n}.png,{label}", {}),
        ("image,breed,kfold", "/data/local-files/?d=pets%2F{n}.png,{label},{n}", {}),
        ("url,label", "https://example.org/{n}.png?w=1,{label}", {}),
        ("Path,ClassId", "{n}.png,{label}", {}),
        (",name,Species", "{next},{n}.png,{label}", {}),
        ("id,name,label", "{n},{n}.png,{label}", {}),
        ("path,file,label", "C:\\old,{n}.png,{label}", {}),
        ("id,choice,image,lead_time", "{next},{label},/data/upload/3/9f2c410{n}-{n}.png,2.5", {}),
        ("id,name,label", "{next},{n}.png,{label}", {"path": "name"}),
        ("image,label,class_name", "{n}.png,{dog},{label}", {"label": "Class Name"}),
        ("Bild,Tier,Ort", "{n}.png,{label},Bonn", {"label": "Tier"}),
        ("path,label,is_valid", "{n}.png,{label},True", {"split": ""}),
        ("path,cat,dog,Remarks", "{n}.png,{cat}.0,{dog}.000e+00,", {}),
        ("path,cat,dog,width", "{n}.png,{cat},{dog},8", {"label": "cat,dog"}),
    ],
)
def test_a_column_is_the_only_one_that_fits_or_the_one_that_is_named(read, header, row, columns):
    assert read(images("{n}.png"), {"mine.csv": table(header, row)}, **columns) == {"train": 6}


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        (
            "id,name,label",
            "{next},{n}.png,{label}",
            "id and name, and each could be the path. Set data.columns.path",
        ),
        ("id,name,label", "{next},{n},{label}", "id and name, and each could be the path"),
        ("id,image,label", "{n},a1b2_{n}.png,{label}", "The file is 0.png: take the prefix a1b2_"),
        ("image,label,class_name", "{n}.png,{dog},{label}", "Set data.columns.label to one of them"),
        ("image,dx,site", "{n}.png,{label},arm", "It has: image, dx, site. Set data.columns.label to"),
        ("id,name,label", "{next},IMG_{n},{label}", "id and name, whose numbers name different images"),
        ("image,kfold", "{n}.png,{dog}", "has no label. It has: image, kfold."),
        ("image,label,partition", "{n}.png,{label},{dog}", "the split 0 should be train, val, test or empty"),
        ("image,label,is_test", "{n}.png,{label},FALSCH", "the split FALSCH should be true, false or empty"),
        ("image,cat,dog", "{n}.png,1,{dog}", "line 3 has several labels: cat, dog."),
        ("path,label,is_valid", "{n}.png,{label},True", "may mark the sound rows"),
        ("path,label", "{n}.png,cat", "needs two classes or more"),
    ],
)
def test_a_table_that_could_mean_two_things_is_refused_with_the_way_out(read, header, row, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(images("{n}.png"), {"mine.csv": table(header, row)})


def test_splits_that_were_merged_cells_before_an_export_are_not_taken_for_two_rows(read):
    rows = table("path,label,split", "{n}.png,{label},").replace("0.png,cat,", "0.png,cat,train")
    with pytest.raises(InputError, match="names each split once in the column split"):
        read(images("{n}.png"), {"mine.csv": rows.replace("4.png,cat,", "4.png,cat,test")})


def test_a_column_of_splits_with_one_odd_cell_is_not_passed_over(read):
    rows = (
        table("path,label,use", "{n}.png,{label},train")
        .replace("train", "test", 2)
        .replace("train", "tset", 1)
    )
    with pytest.raises(InputError, match="line 4: the split tset should be"):
        read(images("{n}.png"), {"mine.csv": rows})


@pytest.mark.parametrize("folder", ["Test", "Test/images"])
def test_a_table_labels_the_test_images_beside_class_folders(read, folder):
    test = images(folder + "/t{n}.png", "test") | {
        "Test.csv": table("Path,ClassId", folder + "/t{n}.png,{label}")
    }
    assert read(images("Train/{label}/{n}.png"), test) == {"train": 6, "test": 6}


def test_a_table_of_the_classes_is_not_taken_for_one_of_images(read):
    names = {"classes.csv": "id,label,class_name\n0,a,Cat\n1,b,Dog\n"}
    assert read(images("{n}.png"), names, {"train.csv": table("id,label", "{n},{label}")}) == {"train": 6}


def test_a_row_number_is_not_taken_for_files_that_count_from_one(read):
    rows = "".join(f"{n},{PETS[n % 2]}\n" for n in range(40))
    with pytest.raises(InputError, match="counts the rows from 0, and there is no image 0"):
        read({f"{n + 1}.png": "" for n in range(40)}, {"labels.csv": f"id,label\n{rows}"})


@pytest.mark.parametrize(
    ("header", "row", "warning"),
    [
        ("path,label", "{label}/{n}.png,{label}", ""),
        ("path,label", "{n}.png,{dog}", ""),
        ("class id,filepaths,labels", "{dog},{n}.png,{label}", ""),
        ("input,label,probability", "{label}/{n}.png,cat,0.5", "though 3 row(s) of mine.csv give another"),
        (
            "file_name,text",
            "{n}.png,A photo of pet {n}",
            "To take them from mine.csv, set data.columns.label",
        ),
        ("name,legs", "{label},4", ""),
    ],
)
def test_class_folders_give_the_labels_if_a_table_has_no_others(read, heard, header, row, warning):
    assert read(images("{label}/{n}.png"), {"mine.csv": table(header, row)}) == {"train": 6}
    assert warning in warnings(heard) and bool(warning) == bool(warnings(heard))


def test_imagenettes_table_of_noisy_labels_changes_nothing(read, heard):
    classes, rows = ["n01440764", "n02102040"], ["path,noisy_labels_0,noisy_labels_50,is_valid"]
    files = {}
    for split, n in itertools.product(["train", "val"], range(8)):
        files[path := f"{split}/{classes[n % 2]}/{n}.png"] = f"{classes[n % 2]} {split}"
        rows.append(f"{path},{classes[n % 2]},{classes[n // 4]},{split == 'val'}")
    assert read(files, {"noisy_imagenette.csv": "\n".join(rows)}) == {"train": 8, "val": 8}
    assert warnings(heard) == ""


def test_a_table_gives_the_labels_of_images_that_lie_in_batches(read, heard):
    batches = {f"part_{int(name[0]) // 3}/{name}": content for name, content in images("{n}.png").items()}
    assert read(batches, {"labels.csv": table("image,label", "{n}.png,{label}")}) == {"train": 6}
    assert "so the folders part_0, part_1 are no classes" in warnings(heard)
    with pytest.raises(InputError, match=r"Either labels\.csv or the folders part_0, part_1 could give"):
        read({"labels.csv": table("image_id,dx,site", "{n},{label},arm")})
    assert read(label="dx") == {"train": 6}


@pytest.mark.parametrize(
    ("patterns", "message"),
    [
        (["train/{n}.png", "test/{n}.png"], "has the splits test/, train/, but no labels"),
        (["seg_train/{n}.png", "seg_test/{n}.png"], "which are names of splits"),
        (["{label}_train/{n}.png", "{label}_test/{n}.png"], "which are names of splits"),
        (["{label}/{n}.png", "test/{n}.png"], "has test/ beside cat/, dog/, with no class folders in it"),
        (["train/{label}/{n}.png", "val/images/{n}.png"], "No class of the val split is a training class"),
        (["treino/{label}/{n}.png", "teste/{label}/{n}.png"], "has cat, dog in each of teste/, treino/"),
        (["train/cat/{n}.png", "test/{label}/{n}.png"], "has only cat to train on"),
        (["train/{label}/{n}.png", "gallery/{label}/{n}.png"], "If it is held out, name it val or test"),
        (
            [f"{site}/{split}/{{label}}/{{n}}.png" for site in "ab" for split in SPLITS],
            "splits in each of a/, b/",
        ),
    ],
)
def test_folders_that_cannot_be_meant_are_refused_with_the_cause(read, patterns, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(*map(images, patterns))


@pytest.mark.parametrize(
    ("label", "message"),
    [
        (lambda n: f"{n % 25}.5,train", "labels are measurements"),
        (lambda n: f"{1000 + n},train", "labels seldom repeat"),
        (lambda n: f"{n % 2},train" if n < 40 else "-1,test", "No class of the test split .* it has -1"),
        (lambda n: f"{n % 2},train" if n < 40 else "0,test", "seems to stand in for unknown labels"),
        (lambda n: ["train,", "test,"][n % 2], "which are names of splits"),
    ],
)
def test_labels_that_cannot_be_meant_are_refused_before_any_image_is_decoded(tmp_path, label, message):
    rows = "".join(f"{n}.png,{label(n)}\n" for n in range(60))
    write_files(
        tmp_path / "data", {f"{n}.png": "" for n in range(60)} | {"labels.csv": f"path,label,split\n{rows}"}
    )
    with pytest.raises(InputError, match=message):
        prepared(tmp_path / "data", tmp_path)


def test_a_workbooks_sheets_may_be_the_splits(read, tmp_path):
    write_files(tmp_path / "data", images("a{n}.png") | images("b{n}.png", "test") | {"~$pets.xlsx": "lock"})
    with pd.ExcelWriter(tmp_path / "data/pets.xlsx") as book:
        for sheet, letter in (("Train", "a"), ("Test", "b")):
            pd.DataFrame({"File": [f"{letter}{n}.png" for n in range(6)], "Pet": PETS}).to_excel(
                book, sheet_name=sheet
            )
    assert read() == {"train": 6, "test": 6}


def test_a_merged_cell_counts_in_each_of_its_rows(read, tmp_path):
    write_files(tmp_path / "data", images("a{n}.png") | images("b{n}.png", "test"))
    files = [f"{letter}{n}.png" for letter in "ab" for n in range(6)]
    rows = pd.DataFrame({"split": ["train"] * 6 + ["test"] * 6, "file": files, "label": PETS * 2})
    rows.set_index(["split", "file"]).to_excel(tmp_path / "data/pets.xlsx")
    assert read() == {"train": 6, "test": 6}


@pytest.fixture
def hub(tmp_path):
    """The same images in class folders, and in Parquet files as the Hugging Face Hub has them."""
    features = {"label": {"names": ["red", "blue"], "_type": "ClassLabel"}, "image": {"_type": "Image"}}
    (tmp_path / "hub/data").mkdir(parents=True)
    for first, split in enumerate(["train", "validation", "test"]):
        rows = []
        for n in range(20):
            colour = features["label"]["names"][n % 2]
            file = write_image(tmp_path / "folders" / split / colour / f"{n}.png", colour, 100 * first + n)
            rows.append({"image": {"bytes": file.read_bytes(), "path": file.name}, "label": n % 2})
            if split == "test":
                rows[-1]["label"] = -1
                file.unlink()
        shard = pyarrow.Table.from_pylist(
            rows, metadata={"huggingface": json.dumps({"info": {"features": features}})}
        )
        pyarrow.parquet.write_table(shard, tmp_path / f"hub/data/{split}-00000-of-00001.parquet")
    return tmp_path / "hub"


def test_parquet_with_embedded_images_gives_what_their_folders_give(hub, tmp_path, heard):
    dataset = prepared(hub, tmp_path)
    assert "20 row(s) have no label, and are left out: data/test-" in warnings(heard)
    assert dataset.fit_digest == prepared(tmp_path / "folders", tmp_path).fit_digest
    assert "data/validation-00000-of-00001.parquet#3:3.png" in open_split(dataset, "test").names
    assert sum(prepared(hub / "data/train-00000-of-00001.parquet", tmp_path).sizes.values()) == 20


def test_predict_takes_embedded_images_and_no_row_number_for_a_file(hub, tmp_path):
    shard = hub / "data/train-00000-of-00001.parquet"
    item = list(read_inputs(Request(shard, {}, {}, tmp_path)).items)[3]
    assert item.id_fields == {"input": f"{shard}#3"}
    assert item.read() == {"image": (tmp_path / "folders/train/blue/3.png").read_bytes()}
    write_files(tmp_path / "new", {"1.png": "one", "list.csv": "id,name\n0,1.png\n"})
    [item] = read_inputs(Request(tmp_path / "new/list.csv", {}, {}, tmp_path)).items
    assert item.read() == {"image": b"one"}


def test_a_run_and_a_dry_run_say_how_the_source_is_read(tmp_path, heard):
    write_files(tmp_path / "data", TABLES["Kaggle"]("train", "train") | TABLES["Kaggle"]("dev", "val"))
    overrides = [f"data.source={tmp_path / 'data'}"]
    assert trainshed.run("train/digits", overrides, dry_run=True)["source"] == (
        "data.source has 12 images of 2 classes (cat, dog), labelled by the column breed of "
        "dev.csv, train.csv, matched by id; split by dev.csv into 6 train, 6 val"
    )
    with pytest.raises(InputError, match=r"has no column kind, which data\.columns\.label names"):
        trainshed.run("train/digits", [*overrides, "data.columns.label=kind"], dry_run=True)
    with pytest.raises(InputError, match="cannot be read"):
        prepared(tmp_path / "data", tmp_path)
    assert any(isinstance(event, SourceNote) for event in heard)
