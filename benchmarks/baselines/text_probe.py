"""Logistic regression on a frozen encoder: `text_probe.py FOLDER MODEL`, with text and category columns."""

import json
import sys

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from transformers import AutoModel, AutoTokenizer

train, test = (pd.read_csv(f"{sys.argv[1]}/{name}.csv") for name in ("train", "test"))
tokenizer, model = AutoTokenizer.from_pretrained(sys.argv[2]), AutoModel.from_pretrained(sys.argv[2])


@torch.inference_mode()
def features(texts: list[str]) -> np.ndarray:
    sums = []
    for start in range(0, len(texts), 32):
        batch = tokenizer(texts[start : start + 32], padding=True, truncation=True, return_tensors="pt")
        sums.append(torch.einsum("btw,bt->bw", model(**batch)[0], batch["attention_mask"].float()))
    return torch.nn.functional.normalize(torch.cat(sums)).numpy()


head = LogisticRegression(C=30, max_iter=1000).fit(features(list(train.text)), train.category)
print(json.dumps({"test_accuracy": head.score(features(list(test.text)), test.category)}))
