"""An epoch of transformers' Trainer on SQuAD's JSON: `qa_trainer.py QUESTIONS.json MODEL padded|grouped`."""

import json
import sys
import tempfile
from pathlib import Path

from transformers import AutoModelForQuestionAnswering, AutoTokenizer, Trainer, TrainingArguments

file, name, batching = sys.argv[1:]
tokenizer = AutoTokenizer.from_pretrained(name)
windows = []
for article in json.loads(Path(file).read_bytes())["data"]:
    for paragraph in article["paragraphs"]:
        for asked in paragraph["qas"]:
            cut = tokenizer(
                asked["question"].strip(),
                paragraph["context"],
                truncation="only_second",
                max_length=384,
                stride=128,
                return_overflowing_tokens=True,
                padding="max_length" if batching == "padded" else False,
            )
            begin = asked["answers"][0]["answer_start"]
            characters = begin, begin + len(asked["answers"][0]["text"]) - 1
            for row in range(len(cut["input_ids"])):
                span = [cut.char_to_token(row, character, sequence_index=1) for character in characters]
                start, end = (0, 0) if None in span else span
                inputs = {key: cut[key][row] for key in tokenizer.model_input_names}
                windows.append(inputs | {"start_positions": start, "end_positions": end})

with tempfile.TemporaryDirectory() as scratch:
    arguments = TrainingArguments(
        scratch,
        num_train_epochs=1,
        per_device_train_batch_size=12,
        learning_rate=3e-5,
        train_sampling_strategy="group_by_length" if batching == "grouped" else "random",
        save_strategy="no",
        logging_strategy="no",
        disable_tqdm=True,
    )
    model = AutoModelForQuestionAnswering.from_pretrained(name)
    metrics = Trainer(model, arguments, train_dataset=windows, processing_class=tokenizer).train().metrics
print(json.dumps({"seconds": metrics["train_runtime"], "windows": len(windows)}))
