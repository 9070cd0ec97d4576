"""What both loops share of Muon (Jordan et al. 2024), on either framework's tensors.

Muon updates a hidden layer along its Nesterov momentum, made orthogonal. Here a step is a fraction of the
weights' norm, to which they are then scaled back. So they need no decay, and one rate suits every layer.
"""

from collections.abc import Callable
from typing import Any

# A quintic that drives singular values to about 1 in few steps, and need not converge.
COEFFICIENTS = 3.4445, -4.775, 2.0315
NEWTON_SCHULZ_STEPS = 4
TINY = 1e-7


def orthogonaliser(gram: Any, identity: Any, trace: Callable[[Any], Any]) -> Any:
    """Return Q such that Q @ G is nearly orthogonal, given `gram` = G @ G.T.

    Iterating on the Gram matrix touches the much wider G only twice.
    """
    a, b, c = COEFFICIENTS
    norm = trace(gram) ** 0.5 + TINY
    gram, product = gram / norm**2, None
    for remaining in reversed(range(NEWTON_SCHULZ_STEPS)):
        step = a * identity + b * gram + c * (gram @ gram)
        product = step if product is None else step @ product
        if remaining:
            gram = step @ gram @ step
    return product / norm
