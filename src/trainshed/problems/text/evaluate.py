"""Scores a text classifier. One with a frozen encoder is spared the texts that `embed` has features of."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trainshed.cache.home import cache_folder
from trainshed.data.reuse import feature_cache
from trainshed.engines.batches import Rows
from trainshed.problems.classification.calibration import CalibrationScorer
from trainshed.problems.scorer import Outputs
from trainshed.problems.text.embed import text_key
from trainshed.serving.text import Floats, texts_of

CHECKED_TEXTS = 8
TOLERANCE = 1e-4  # The last bits depend on a text's batch.


class Scorer(CalibrationScorer):
    reuses_outputs = True

    def predict(self, predictor: Any, rows: Rows) -> Outputs:
        model: Any = getattr(predictor, "model", None)  # The champion may be another problem's.
        if "features" in getattr(model, "description", ()) and model.embed == model.encoder.embed:
            model.embed = self._with_known_features(model, next(iter(predictor.types)))
        return super().predict(predictor, rows)

    def _with_known_features(self, model: Any, column: str) -> Any:
        embed, width = model.encoder.embed, len(model.head["weights"])
        keys = {text: text_key(text) for text in texts_of(self.table[column])}
        cache = feature_cache(model.description["features"], width)
        with cache.reusing(list((cache_folder() / "embed").glob("*")), keys.values()) as find:
            known = {text: np.frombuffer(row, np.float32) for text, key in keys.items() if (row := find(key))}
        # What is scored must be what is served, so the served encoder has to agree on a sample.
        sample = list(known)[:CHECKED_TEXTS]
        if sample and not np.allclose(embed(sample), [known[text] for text in sample], atol=TOLERANCE):
            known.clear()

        def embed_the_rest(texts: Sequence[str]) -> Floats:
            new = [text for text in texts if text not in known]
            known.update(zip(new, embed(new), strict=True))
            return np.array([known[text] for text in texts])

        return embed_the_rest
