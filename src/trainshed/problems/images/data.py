"""The `prepare` step of image classification, which is shared with image generation."""

from trainshed.data.images.prepare import prepare as prepare
