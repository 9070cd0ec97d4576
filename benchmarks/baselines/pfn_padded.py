"""A Particle Flow Network on the padded array of jets: `pfn_padded.py JETS.npz EPOCHS PHI_SIZES F_SIZES`."""

import json
import sys
import time

import keras
import numpy as np

epochs, phi_sizes, f_sizes = map(json.loads, sys.argv[2:])
keras.utils.set_random_seed(0)
with np.load(sys.argv[1]) as stored:
    order = np.random.permutation(len(stored["y"]))
    jets, labels = stored["X"][order].astype(np.float32), stored["y"][order]

# Each particle's share of the jet's pT, its angles from the jet's axis, and its species.
is_real = jets[..., :1] > 0
share = jets[..., :1] / jets[..., :1].sum(axis=1, keepdims=True)
angles = jets[..., 1:3] - (share * jets[..., 1:3]).sum(axis=1, keepdims=True)
species = np.unique(jets[..., 3:], return_inverse=True)[1].astype(np.float32) / 10
features = np.concatenate([share, angles, species], axis=-1) * is_real

particles = hidden = keras.Input(features.shape[1:])
for width in phi_sizes:
    hidden = keras.layers.Dense(width, "relu", kernel_initializer="he_uniform")(hidden)
hidden = keras.layers.Dot(1)([keras.ops.cast(particles[..., 0] > 0, "float32"), hidden])
for width in f_sizes:
    hidden = keras.layers.Dense(width, "relu", kernel_initializer="he_uniform")(hidden)
model = keras.Model(particles, keras.layers.Dense(2, "softmax")(hidden))
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])

train, val = slice(len(jets) * 7 // 10), slice(len(jets) * 7 // 10, len(jets) * 8 // 10)
ends: list[float] = []
history = model.fit(
    features[train],
    labels[train],
    validation_data=(features[val], labels[val]),
    batch_size=256,
    epochs=epochs,
    callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.time()))],
    verbose=0,
).history
print(json.dumps({"epoch_ends": ends, "val_accuracy": history["val_accuracy"][-1]}))
