"""Embeds 224-pixel images with ResNet-18 in plain PyTorch, in batches: `embed_torch.py COUNT`.

The weights and the pixels are random, which costs the same.
"""

import json
import sys
import time

import torch
from transformers import ResNetConfig, ResNetModel

config = ResNetConfig(layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512])
model, batch = ResNetModel(config).eval(), torch.randint(256, (32, 3, 224, 224), dtype=torch.uint8)
batches = int(sys.argv[1]) // len(batch)
with torch.inference_mode():
    model(batch / 255)
    started = time.perf_counter()
    for _ in range(batches):
        model(batch / 255)
print(json.dumps({"seconds_per_image": (time.perf_counter() - started) / (batches * len(batch))}))
