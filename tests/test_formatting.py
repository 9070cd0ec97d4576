"""Users' text stays text, wherever it is shown."""

import csv
import html
import io
import json
import random
import warnings

import numpy as np
import pytest
from markdown_it import MarkdownIt
from rich.console import Console
from sqlalchemy import make_url

from support import command
from trainshed.cli.predict import RowWriter
from trainshed.cli.printing import print_rows
from trainshed.formatting import markdown_table, markdown_text, printable
from trainshed.plotting import tick_labels
from trainshed.problems.classification.scorer import plot_confusion
from trainshed.runtime.display import Display
from trainshed.search.report import TrialTable
from trainshed.search.space import SearchSettings
from trainshed.search.trials import Trial
from trainshed.tracking.location import home_tracking_uri

PIECES = [*"ab1 é_*`~|\\<>[]()!#&$=+-@,\"'\n\r\t\x1b\x9b\u2028\u202e", "__", "~~", "&amp;", "<b>", "[x](y)"]
ESCAPE = "[red]\x1b]0;title\x07\x9b2J\r"
SHOWN = r"[red]\x1b]0;title\x07\x9b2J\r"


def invented(count):
    generator = random.Random(0)
    return ["".join(generator.choices(PIECES, k=generator.randint(1, 8))) for _ in range(count)]


def test_markdown_renders_any_text_as_itself():
    markdown = MarkdownIt().enable(["table", "strikethrough"])
    for text in filter(str.strip, invented(300)):
        plain = html.escape(printable(text), quote=False).replace('"', "&quot;")
        assert markdown.render(f"Of {markdown_text(text)}.") == f"<p>Of {plain}.</p>\n"
        assert f"<td>{plain.strip()}</td>\n<td>end</td>" in markdown.render(
            markdown_table([["a", "b"], [text, "end"]])
        )
    assert markdown_text("val_loss") == "val_loss"


@pytest.mark.parametrize(("format", "delimiter"), [("csv", ","), ("tsv", "\t")])
def test_a_cell_comes_back_whole_and_is_never_a_formula(format, delimiter):
    texts = [*invented(300), "=1+1", "\t@SUM(A1)", "\uff1d1", "-2+3"]
    written = RowWriter(format, ["input"], []).lines([{"input": text} for text in texts]).decode()
    cells = [cell for cell, _ in csv.reader(io.StringIO(written, newline=""), delimiter=delimiter)]
    assert all(cell in (text, f"'{text}") for cell, text in zip(cells, texts, strict=True))
    assert {cell.strip()[:1] for cell in cells} & set("=+@\uff1d") == set()
    assert cells[-1] == "'-2+3"


def test_json_lines_are_exact_and_hold_nothing_unprintable():
    texts = [*invented(100), "caf\udce9"]
    lines = RowWriter("jsonl", ["input"], []).lines([{"input": text} for text in texts]).decode().splitlines()
    assert [json.loads(line)["input"] for line in lines] == texts
    assert all(printable(line) == line for line in lines)


def test_a_terminal_obeys_nothing_in_a_line_a_table_a_cell_or_an_error(capsys):
    Display().line(f"{ESCAPE}\nerror: none")
    print_rows([(ESCAPE, "a"), ("写真", "b")])
    out, err = capsys.readouterr()
    assert err == f"{SHOWN}\n  error: none\n"
    assert out == f"{SHOWN}  a\n写真{' ' * (len(SHOWN) - 4)}  b\n"
    assert (
        RowWriter("csv", ["input"], [], to_terminal=True)
        .lines([{"input": ESCAPE}])
        .startswith(SHOWN.encode())
    )
    assert f"/{SHOWN} is not a folder" in command(capsys, "list", "--config-dir", ESCAPE).stderr


def test_a_searchs_live_table_obeys_nothing():
    board = TrialTable(SearchSettings(recipe="digits"), ["model.name"], 1)
    board.trials[1] = Trial(number=1, point={"model.name": ESCAPE}, overrides=[f"model.name={ESCAPE}"])
    console = Console(file=io.StringIO(), width=120)
    console.print(board.table(5))
    assert SHOWN in console.file.getvalue()


def test_every_class_gets_a_label_of_its_own_that_can_be_drawn(tmp_path):
    names = ["$a^{$", "_hidden", "a\nb\x1b", "caf\udce9", "\U00013000", "\U00013001"]
    names += [f"{'a very long name, ' * 400}{middle}{'.' * 30}" for middle in "12"]
    labels = tick_labels(names)
    assert labels[:3] == ["$a^{$", "_hidden", r"a\nb\x1b"]
    assert len(set(labels)) == len(names)
    assert max(map(len, labels)) < 30
    with warnings.catch_warnings(action="error"):  # Of a missing glyph, or of a layout that has collapsed.
        plot_confusion(np.eye(len(names), dtype=np.int64), names, tmp_path / "confusion.png")
    assert (tmp_path / "confusion.png").stat().st_size


def test_mlflows_database_is_in_the_home_whatever_that_is_called(tmp_path, monkeypatch):
    home = tmp_path / "é ?a=b#c%41"
    monkeypatch.setenv("TRAINSHED_HOME", str(home))
    assert make_url(home_tracking_uri()).database == str(home / "mlflow.db")
