"""A user's project for each packaged kind of problem. That for images is `support.Project`."""

import io
import json
import shutil
from contextlib import closing

import numpy as np
from PIL import Image

import trainshed
from made_jets import make_jets, write_jets
from made_questions import made_questions, write_lines
from made_tables import as_classes, made_messages, made_sales
from support import COLOURS, REPOSITORY, Project, write_files
from trainshed.workers.group import Workers

LONG_PASSAGE = "Rain fell on a quiet town. " * 300 + "The kite is PALE  yellow. Old hills."
GENERATOR_FILES = {
    "conf/model/painter.yaml": "_target_: on_generator.painter\n",
    "conf/recipe/train/paint.yaml": """\
defaults: [unet, override /model: painter]
data: {image_size: 8, channels: 3, val_share: 0.2}
train: {epochs: 8, batch_size: 8, lr: 0.15, label_dropout: 0.2}
evaluate: {judge: colours, samples: 30, steps: 4, guidance: 1.5}
register: {min_examples: 10}
""",
}


class GenerationProject(Project):
    """Generates the project's colours. The classifier that was trained on them is its evaluator."""

    recipe, name, builds_on = "train/paint", "paint", Project

    def create(self):
        write_files(self.root, GENERATOR_FILES)
        for module in ("on_generator.py", "on_worker.py"):
            shutil.copy(REPOSITORY / "tests/helpers" / module, self.root)


def colour_of(png):
    """Return the class that a generated image shows."""
    image = Image.open(io.BytesIO(png))
    assert (image.format, image.size) == ("PNG", (8, 8))
    return list(COLOURS)[np.asarray(image).mean(axis=(0, 1)).argmax()]


class JetsProject(Project):
    recipe = "train/jets"
    name = "jets"
    test_jets, test_labels = make_jets(60, seed=1)

    def create(self):
        write_jets(self.root / "jets.npz")
        write_jets(self.root / "test.npz", X=self.test_jets, y=self.test_labels)

    def run(self, *overrides, **options):
        files = [f"data.source={self.root / 'jets.npz'}", f"data.test_source={self.root / 'test.npz'}"]
        model = ["model.phi_sizes=[8,8]", "model.f_sizes=[8]"]
        train = ["train.batch_size=16", "train.lr=0.02", "train.epochs=8"]
        with self.connected():
            return trainshed.run(self.recipe, [*files, *model, *train, *overrides], **options)


class QaProject(Project):
    recipe, name, framework = "finetune/qa", "qa", "torch"
    environment = {"OMP_NUM_THREADS": "1"}  # Threads that wait for each other crawl beside other tests.

    def create(self):
        write_lines(self.root / "train.jsonl", made_questions(300))
        write_lines(self.root / "test.jsonl", made_questions(40, seed=1))
        with closing(Workers(self.root / "worker.log")) as workers:
            workers.any().call("on_torch:make_encoder", folder=self.root / "bert")

    def overrides(self, *more):
        files = {"data.source": "train.jsonl", "data.test_source": "test.jsonl", "model.pretrained": "bert"}
        small = ["data.window=40", "data.stride=12", "model.dropout=0", "train.lr=0.01", "train.epochs=3"]
        return [*(f"{key}={self.root / name}" for key, name in files.items()), *small, *more]

    def run(self, *overrides, **options):
        with self.connected():
            return trainshed.run(self.recipe, self.overrides(*overrides), **options)

    @property
    def test_rows(self):
        return [json.loads(line) for line in (self.root / "test.jsonl").read_text().splitlines()]


class TableProject(Project):
    recipe, name = "train/table", "table"
    environment = {"OMP_NUM_THREADS": "1"}
    test_rows = as_classes(made_sales(20, seed=1))

    def create(self):
        as_classes(made_sales()).to_csv(self.root / "train.csv", index=False)
        self.test_rows.to_csv(
            self.root / "test.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y"
        )

    def settings(self):
        files = [f"data.source={self.root / 'train.csv'}", f"data.test_source={self.root / 'test.csv'}"]
        return [*files, "data.target=sales"]

    def run(self, *overrides, recipe=None, **options):
        with self.connected():
            return trainshed.run(recipe or self.recipe, [*self.settings(), *overrides], **options)


class TextProject(TableProject):
    recipe, name, framework = "train/text", "text", "torch"
    test_rows = made_messages(60, seed=1)

    def create(self):
        made_messages(200).to_csv(self.root / "train.csv", index=False)
        self.test_rows.to_csv(self.root / "test.csv", index=False)
        with closing(Workers(self.root / "worker.log")) as workers:
            workers.any().call("on_torch:make_encoder", folder=self.root / "bert")

    def settings(self):
        encoder = [f"model.pretrained={self.root / 'bert'}", "model.max_tokens=32"]
        return [*super().settings(), "data.target=colour", *encoder]


OWN_FILES = {
    "conf/recipe/train/line.yaml": """\
data: {problem: line, target: y, task: regression}
model: {shrink: 0.5, steps: 4}
""",
    "line.py": """\
import pickle

import numpy as np

import trainshed
from line_helper import Line

METRICS = {"median_error": trainshed.Metric(lambda y, p: np.median(abs(y - p)), greater_is_better=False)}


def fit(train, val, run):
    slope = np.polyfit(train.x, train[run.target], 1)[0] * run.params["shrink"]
    for step in range(run.params["steps"]):
        run.log({"val_loss": np.mean((slope * val.x - val.y) ** 2) + 1 / (step + 1)}, step)
    run.warn(f"fitted to {len(train)} rows")
    (run.model_dir / "model.json").write_bytes(pickle.dumps(Line(slope)))


def load(model_dir):
    return pickle.loads((model_dir / "model.json").read_bytes()).predict
""",
    "line_helper.py": """\
class Line:
    def __init__(self, slope):
        self.slope = slope

    def predict(self, table):
        return 1 * self.slope * table.x
""",
    "line_notes.py": "TOKEN = 'nothing imports this'\n",
}


class OwnProject(Project):
    """A problem of one's own: a straight line, with a helper module whose class is pickled."""

    recipe, name = "train/line", "line"

    @property
    def photos(self):
        return self.root / "points.csv"

    def create(self):
        random = np.random.default_rng(0)
        x = random.normal(size=400).round(4)
        rows = "".join(
            f"{a},{3 * a + random.normal(0, 0.1):.4f},owner-{number}\n" for number, a in enumerate(x)
        )
        write_files(self.root, OWN_FILES | {"points.csv": f"x,y,owner\n{rows}"})

    def edit(self, name, old, new):
        (self.root / name).write_text((self.root / name).read_text().replace(old, new))
