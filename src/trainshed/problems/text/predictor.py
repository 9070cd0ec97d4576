"""`load`. The signature and `trainshed predict` are those of any table."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # Hooks are found by reading this file, and `load` is imported only on workers.
    from trainshed.serving.text import load as load
