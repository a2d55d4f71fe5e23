import numpy as np
from sklearn.metrics.pairwise import cosine_similarity

from uqjax.faces import scoring
from uqjax.faces.pairs import labelled_pairs


def test_chunks_agree_with_one_pair_at_a_time(monkeypatch):
    monkeypatch.setattr(scoring, "_FLOATS_PER_CHUNK", 320)  # Four pairs.
    pairs, raw = (
        labelled_pairs([0, 1, 0, 1, 2, 2]),
        np.random.default_rng(0).normal(size=(2, 2, 3, 6, 5)),
    )
    draws = scoring.PairEmbeddings(*np.float32(raw / np.linalg.norm(raw, axis=-1, keepdims=True)))
    scores = np.array(
        [
            np.ravel([cosine_similarity(raw[0, m, :, i], raw[1, m, :, j]) for m in range(2)])
            for i, j in zip(pairs.left, pairs.right, strict=True)
        ]
    )
    fractions, medians = draws.fractions(pairs, 0.05), draws.scores(pairs)
    np.testing.assert_allclose(fractions, (scores >= 0.05).mean(axis=1), atol=1e-6)
    np.testing.assert_allclose(medians, np.sort(scores)[:, 9], atol=1e-6)
    assert 0.5 in fractions
    np.testing.assert_array_equal(medians >= 0.05, fractions >= 0.5)
