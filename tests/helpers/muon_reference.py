"""Muon as its paper has it, on the whole matrix and in float64, and a job on which to compare ours."""

import numpy as np

from trainshed.engines.settings import TrainSettings

SETTINGS = TrainSettings(optimizer="muon", lr=0.01, momentum=0.8, schedule="constant")


def made_job(width):
    """Kernels in Keras's layout, a hidden one and a head, and three steps' gradients."""
    random, shapes = np.random.default_rng(0), [(3, 3, 2, width), (1, 1, width, 3)]
    kernels, *gradients = ([random.normal(size=each).astype(np.float32) for each in shapes] for _ in range(4))
    return kernels, gradients


def expected_kernel(kernels, gradients):
    kernel, momentum, norm = kernels[0].astype(float), 0, np.linalg.norm(kernels[0])
    for gradient, _ in gradients:
        momentum = 0.8 * momentum + gradient.astype(float)
        matrix = (gradient + 0.8 * momentum).reshape(-1, kernel.shape[-1])
        matrix /= np.linalg.norm(matrix)
        for _ in range(4):
            gram = matrix @ matrix.T
            matrix = 3.4445 * matrix + (-4.775 * gram + 2.0315 * gram @ gram) @ matrix
        kernel -= 0.05 * norm / min(matrix.shape) ** 0.5 * matrix.reshape(kernel.shape)
        kernel *= norm / np.linalg.norm(kernel)
    return kernel
