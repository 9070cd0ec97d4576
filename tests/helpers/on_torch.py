"""Models and references that the tests run on a worker, so that pytest itself never loads PyTorch."""

import functools
import itertools
import os
import signal
from contextlib import nullcontext, suppress
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import torch
import transformers

from made_questions import WORDS
from trainshed.engines.torch import gradients
from trainshed.engines.torch.devices import Rank
from trainshed.engines.torch.dropout import fast_dropout
from trainshed.engines.torch.loop import train_model
from trainshed.engines.torch.objective import training_batches
from trainshed.engines.torch.optimizer import EPSILON, Optimizer, learning_rate
from trainshed.engines.torch.stage import Stage
from trainshed.engines.torch.step import Learner
from trainshed.events import Progress, listening
from trainshed.problems.qa.encoder import encoder
from trainshed.problems.qa.train import SpanObjective, open_split
from trainshed.serving.windows import Windower


def make_encoder(folder, kind="bert", tokenizer=None, **options):
    """Random weights, with no head for answers."""
    if tokenizer:
        tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer)
    else:
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
        tokenizer = transformers.BertTokenizer({token: number for number, token in enumerate(tokens)})
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(tokenizer), pad_token_id=tokenizer.pad_token_id
    )
    sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
    config.update(sizes | {"intermediate_size": 32, "hidden_dim": 32, "initializer_range": 0.1} | options)
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def span_objective(dataset, model):
    return SpanObjective(open_split(dataset, "train"), open_split(dataset, "val"), model)


class Interrupted(Exception):
    pass


def train(dataset, devices, model, settings, checkpoints, stop_after=None):
    """The loop's result as plain values; None if it was stopped after step `stop_after`."""

    def stop(event):
        if isinstance(event, Progress) and event.done == stop_after:
            raise Interrupted

    with suppress(Interrupted), listening(stop) if stop_after else nullcontext():
        if trained := train_model(span_objective(dataset, model), devices, settings, 0, checkpoints):
            return vars(trained) | {"model": _weights(trained.model)}
    return None


def train_plainly(dataset, model, settings):
    """transformers' own loss on one window at a time, which has no padding, and nothing distributed."""
    pointer = span_objective(dataset, model)
    torch.manual_seed(0)
    network = pointer.build()
    groups = [
        {
            "params": [each for each in network.parameters() if (each.ndim > 1) == decays],
            "weight_decay": decay,
        }
        for decays, decay in ((True, settings.weight_decay), (False, 0))
    ]
    optimizer = torch.optim.AdamW(groups, eps=EPSILON)

    def loss(split, row):
        batch = pointer.batch(split, np.array([row]))
        return network(
            **batch.inputs, start_positions=batch.targets[:, 0], end_positions=batch.targets[:, 1]
        ).loss

    lengths, size = pointer.lengths["train"], settings.batch_size
    batches = [
        rows
        for epoch in range(settings.epochs)
        for rows in training_batches(len(lengths), lengths, size, 0, epoch)
    ]
    start, losses = _weights(network), []
    for step, rows in enumerate(batches):
        optimizer.zero_grad()
        each = torch.stack([loss("train", row) for row in rows])
        each.mean().backward()
        losses += each.tolist()
        torch.nn.utils.clip_grad_norm_(network.parameters(), settings.max_grad_norm)
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(settings, step, len(batches))
        optimizer.step()
    return {
        "start": start,
        "model": _weights(network),
        "train_loss": np.reshape(losses, (settings.epochs, -1)).mean(axis=1),
        "val_loss": np.mean([loss("val", row).item() for row in range(len(pointer.lengths["val"]))]),
    }


def watch_one_update(dataset, devices, model, settings):
    """What this process holds, and what it computes."""
    pointer = span_objective(dataset, model)
    learner, shapes, types = Learner(pointer, devices, settings, 0, 1), [], set()
    name = next(name for name in learner.stage.weights if name.endswith("intermediate.dense.weight"))
    dense = next(
        each
        for each in learner.stage.module.modules()
        if getattr(each, "weight", None) is learner.stage.weights[name]
    )
    dense.register_forward_pre_hook(lambda _, given: shapes.append(tuple(given[0].shape[:2])))
    dense.register_forward_hook(lambda _, __, output: types.add(str(output.dtype)))
    learner.loss_scale *= 2**20 if learner.scales_loss else 1
    learner.train(np.arange(settings.batch_size), 0)
    listeners = [
        each for each in psutil.Process().net_connections("tcp") if each.status == psutil.CONN_LISTEN
    ]
    return {
        "weights": set(learner.stage.weights),
        "values": sum(each.numel() for each in learner.stage.module.parameters()),
        "moments": {
            key.removesuffix("/exp_avg") for key in learner.optimizer.state() if key.endswith("/exp_avg")
        },
        "shapes": shapes,
        "types": types,
        "loss_scale": learner.loss_scale,
        "is_finite": all(each.isfinite().all() for each in learner.stage.weights.values()),
        "listens_on": {each.laddr.ip for each in listeners},
    }


def train_compiled(**job):
    """Traced as in any run, but without the minute that the C++ compiler takes."""
    graphs = []

    def keep(graph, _):
        graphs.append(graph)
        return graph

    with torch.compiler.set_stance(force_backend=keep):
        return train(**job) | {"graphs": len(graphs), "cache": os.environ["TORCHINDUCTOR_CACHE_DIR"]}


def cramped(pretrained, dropout):
    """Fails as a full GPU does. Really filling the memory would stop the machine."""

    def refuse(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    model = encoder(pretrained, dropout)
    model.register_forward_pre_hook(refuse)
    return model


def mortal(pretrained, dropout):
    """Is killed in its fifth step, once."""
    steps, marker = itertools.count(1), Path(os.environ["TRAINSHED_HOME"]) / "has died"

    def step(model, _):
        if model.training and next(steps) == 5 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    model = encoder(pretrained, dropout)
    model.register_forward_pre_hook(step)
    return model


def cut_both_ways(name, questions, contexts, window, stride):
    """Our windows, and those of the tokenizer's own overflow."""
    tokenizer = _tokenizer(name)
    theirs = tokenizer(
        questions,
        contexts,
        truncation="only_second",
        max_length=window,
        stride=stride,
        return_overflowing_tokens=True,
    )
    return Windower(tokenizer.backend_tokenizer, window, stride).cut(questions, contexts), [
        {
            "ids": each.ids,
            "types": each.type_ids,
            "offsets": [
                pair if part == 1 else (0, 0)
                for pair, part in zip(each.offsets, each.sequence_ids, strict=True)
            ],
        }
        for each in theirs.encodings
    ]


def tokenizer_text(name):
    return _tokenizer(name).backend_tokenizer.to_str()


def load_as_anyone_would(folder):
    model, loaded = transformers.AutoModelForQuestionAnswering.from_pretrained(
        folder, output_loading_info=True
    )
    pair = transformers.AutoTokenizer.from_pretrained(folder)(
        "What colour?", "The kite is red.", return_tensors="pt"
    )
    return {
        "faults": [*loaded["missing_keys"], *loaded["unexpected_keys"]],
        "start": int(model(**pair).start_logits.argmax()),
    }


_tokenizer = functools.cache(transformers.AutoTokenizer.from_pretrained)


def _weights(model):
    return {name: each.detach().numpy().copy() for name, each in model.named_parameters()}


def muon_steps(settings, kernels, steps):
    """As in on_worker.py, with the same layout."""

    def ours(array):
        return torch.tensor(array).permute(3, 2, 0, 1).contiguous()

    model = torch.nn.Sequential(
        *(torch.nn.Conv2d(*each.shape[2:], len(each), bias=False) for each in kernels)
    )
    for layer, kernel in zip(model, kernels, strict=True):
        layer.weight.data = ours(kernel)
    rank = Rank(torch.device("cpu"))
    optimizer = Optimizer(Stage(model, (), rank, settings), settings, rank, sharded=False)
    for step in steps:
        for layer, gradient in zip(model, step, strict=True):
            layer.weight.grad = ours(gradient)
        optimizer.step(settings.lr)
    return [layer.weight.detach().permute(2, 3, 1, 0).numpy() for layer in model]


def drop_ones(p):
    """Two masks, and the first again from the same seed."""
    masks = []
    for seed in (0, None, 0):
        if seed is not None:
            torch.manual_seed(seed)
        with fast_dropout():
            masks.append(torch.nn.Dropout(p)(torch.ones(999, 201)).numpy())
    return masks


def attend_both_ways(mask):
    """Our attention, averaged over many masks, and PyTorch's with no dropout."""
    torch.manual_seed(0)
    inputs, mask = torch.randn(3, 1, 2, 4, 8), mask if mask is None else torch.tensor(mask)
    with fast_dropout():
        ours = torch.nn.functional.scaled_dot_product_attention(
            *inputs.expand(-1, 20_000, -1, -1, -1), mask, 0.1
        )
    return ours.numpy(), torch.nn.functional.scaled_dot_product_attention(*inputs, mask).numpy()


def sum_in_buckets(dataset, devices, model, settings):
    """For each of three updates, the buckets that left during the backward pass; and the last gradients."""
    with mock.patch.object(gradients, "BUCKET_BYTES", 2000):
        learner, early = Learner(span_objective(dataset, model), devices, settings, 0, 3), []
    if buckets := learner.buckets:
        whole = buckets.sum
        buckets.sum = lambda: (early.append(len(buckets._sent)), whole())
    for step, rows in enumerate([settings.batch_size, settings.batch_size, 1]):
        learner.train(np.arange(rows), step)
    return early, _weights(learner.stage.module)
