import numpy as np
import pytest
from sklearn.metrics.pairwise import cosine_similarity

from uqjax.errors import InputError
from uqjax.faces import scoring
from uqjax.faces.pairs import labelled_pairs

PAIRS = labelled_pairs([0, 1, 0, 1, 2, 2])


def test_chunks_agree_with_one_pair_at_a_time(monkeypatch):
    monkeypatch.setattr(scoring, "_FLOATS_PER_CHUNK", 160)  # Four pairs.
    left, right = np.random.default_rng(0).normal(size=(2, 3, 6, 5))
    rows = zip(PAIRS.left, PAIRS.right, strict=True)
    scores = np.array([cosine_similarity(left[:, i], right[:, j]).ravel() for i, j in rows])
    np.testing.assert_allclose(scoring.mean_scores(left, right, PAIRS), scores.mean(1), atol=1e-6)
    fractions = scoring.accepted_fractions(left, right, PAIRS, 0.1)
    np.testing.assert_allclose(fractions, (scores >= 0.1).mean(axis=1), atol=1e-6)


def test_an_embedding_without_direction_is_named():
    embeddings = np.ones((2, 6, 3))
    embeddings[1, 4] = 0
    with pytest.raises(InputError, match="image 4"):
        scoring.mean_scores(embeddings, embeddings, PAIRS)
