"""Narrow ResNets with random weights, saved as timm and transformers save them. Runs on a worker."""

import json
from collections import OrderedDict

import numpy as np
import torch
import transformers
from safetensors.torch import save_file
from torch import nn

MEAN, STD = [0.5, 0.4, 0.3], [0.2, 0.25, 0.3]
WIDTHS = [8, 12, 16, 20]
CLASSES = 5


class Block(nn.Module):
    def __init__(self, given, width, stride, bottleneck):
        super().__init__()
        if bottleneck:
            self.steps = [(given, 4, 1, 1), (4, 4, 3, stride), (4, width, 1, 1)]
        else:
            self.steps = [(given, width, 3, stride), (width, width, 3, 1)]
        for number, step in enumerate(self.steps, 1):
            convolution, norm = _convolution(*step)
            self.add_module(f"conv{number}", convolution)
            self.add_module(f"bn{number}", norm)
        reshapes = stride > 1 or given != width
        self.downsample = nn.Sequential(*_convolution(given, width, 1, stride) * reshapes)

    def forward(self, given):
        features = self.bn1(self.conv1(given))
        for number in range(2, len(self.steps) + 1):
            features = getattr(self, f"bn{number}")(getattr(self, f"conv{number}")(features.relu()))
        return (features + self.downsample(given)).relu()


def _convolution(given, width, side, stride):
    return nn.Conv2d(given, width, side, stride, side // 2, bias=False), nn.BatchNorm2d(width)


def _timm(folder, bottleneck):
    given = 6 if bottleneck else WIDTHS[0]
    parts = OrderedDict(zip(("conv1", "bn1"), _convolution(3, given, 7, 2), strict=True))
    parts.update(act=nn.ReLU(), pool=nn.MaxPool2d(3, 2, 1))
    for stage, (width, depth) in enumerate(zip(WIDTHS, (3, 4, 6, 3) if bottleneck else [2] * 4, strict=True)):
        rest = [Block(width, width, 1, bottleneck) for _ in range(depth - 1)]
        parts[f"layer{stage + 1}"] = nn.Sequential(Block(given, width, 2 if stage else 1, bottleneck), *rest)
        given = width
    parts.update(mean=nn.AdaptiveAvgPool2d(1), flat=nn.Flatten(), fc=nn.Linear(given, CLASSES))
    network = _randomised(nn.Sequential(parts))
    save_file(network.state_dict(), folder / "model.safetensors")
    config = {
        "architecture": "resnet50" if bottleneck else "resnet18",
        "pretrained_cfg": {"mean": MEAN, "std": STD},
    }
    (folder / "config.json").write_text(json.dumps(config))
    return network, network.fc


def _transformers(folder, bottleneck):
    config = transformers.ResNetConfig(
        embedding_size=8,
        hidden_sizes=[16, 24] if bottleneck else [8, 12],
        depths=[2, 1],
        layer_type="bottleneck" if bottleneck else "basic",
        num_labels=CLASSES,
    )
    network = _randomised(transformers.ResNetForImageClassification(config))
    network.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": MEAN, "image_std": STD}))
    return lambda images: network(images).logits, network.classifier[1]


def _randomised(network):
    """A new batch norm changes nothing, and would hide a mix-up of its four tensors."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.uniform_(layer.weight, 0.5, 1)
            nn.init.uniform_(layer.running_var, 0.5, 2)
            nn.init.normal_(layer.bias, std=0.1)
            nn.init.normal_(layer.running_mean, std=0.1)
        elif isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    return network.eval()


def make(folder, layout, bottleneck, images):
    """Returns the logits of `images`, and the last layer's kernel and bias."""
    torch.manual_seed(0)
    folder.mkdir()
    network, last = {"timm": _timm, "transformers": _transformers}[layout](folder, bottleneck)
    scaled = ((images / 255 - MEAN) / STD).astype(np.float32)
    with torch.no_grad():
        logits = network(torch.from_numpy(scaled).permute(0, 3, 1, 2))
    return logits.numpy(), last.weight.detach().numpy().T, last.bias.detach().numpy()
