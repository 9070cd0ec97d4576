import json

import pytest

from support import write_files
from trainshed.data.sources.fetch import open_in_place
from trainshed.problems.qa.questions import gather_questions
from trainshed.problems.qa.settings import Data


def files_read(folder, names):
    """Each file holds one question, which is the file's own name."""
    rows = {name: json.dumps([{"question": name, "context": "At noon.", "answer": "noon"}]) for name in names}
    write_files(folder, rows)
    data = Data(source=str(folder))
    return {question.text for question in gather_questions(open_in_place(data)["source"], data)}


@pytest.mark.parametrize("folder", ["submission", "Submissions/2024"])
def test_questions_in_a_folder_called_submission_are_read(tmp_path, folder):
    names = {"a.json", f"{folder}/b.json"}
    assert files_read(tmp_path / "data", names) == names


@pytest.mark.parametrize(
    "name", ["sample_submission.json", "more/Submission.json", "more/state.json", "dataset_info.json"]
)
def test_a_sample_submission_and_a_data_sets_notes_are_skipped(tmp_path, name):
    assert files_read(tmp_path / "data", ["a.json", name]) == {"a.json"}
