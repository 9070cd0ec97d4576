"""The `prepare` step of image generation, which is shared with image classification."""

from trainshed.data.images.prepare import prepare as prepare
