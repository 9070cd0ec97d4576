"""Keras's `fit` on a tf.data pipeline: `mlp_fit.py FOLDER EPOCHS decoding|caching`.

It decodes the images in each epoch, or keeps the first epoch's batches in memory.
"""

import json
import sys
import time
from pathlib import Path

import keras
import tensorflow as tf

folder, epochs = Path(sys.argv[1]), int(sys.argv[2])
keras.utils.set_random_seed(0)
train, val = keras.utils.image_dataset_from_directory(
    folder / "train",
    image_size=(128, 128),
    crop_to_aspect_ratio=True,
    batch_size=256,
    validation_split=0.05,
    subset="both",
    seed=0,
    verbose=False,
)
classes = len(train.class_names)
if sys.argv[3] == "caching":
    train, val = train.cache(), val.cache()
model = keras.Sequential(
    [
        keras.Input((128, 128, 3)),
        keras.layers.Rescaling(1 / 127.5, -1),
        keras.layers.Flatten(),
        keras.layers.Dense(128, "relu"),
        keras.layers.Dense(64, "relu"),
        keras.layers.Dense(classes, "softmax"),
    ]
)
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
ends: list[float] = []
history = model.fit(
    train.prefetch(tf.data.AUTOTUNE),
    validation_data=val.prefetch(tf.data.AUTOTUNE),
    epochs=epochs,
    callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.time()))],
    verbose=0,
).history
print(json.dumps({"epoch_ends": ends, "val_accuracy": history["val_accuracy"][-1]}))
