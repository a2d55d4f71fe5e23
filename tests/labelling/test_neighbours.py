import numpy as np

from uqjax.labelling.neighbours import log_weights


def test_the_votes_by_hand():
    # Three neighbours vote on each row. Class 0 has a third of all rows.
    angles = np.radians([0, 10, 20, 180, 190, 200])
    vectors, labels = np.c_[np.cos(angles), np.sin(angles)], np.array([0, 0, 1, 1, 1, 1])
    weights = np.exp(log_weights(vectors, labels, 2, groups=np.arange(6)))
    np.testing.assert_allclose(weights[2], [2 / 3 * 3 + 0.5, 1 / 3 * 1.5 + 0.5], rtol=1e-5)
    alone = np.exp(log_weights(vectors, labels, 2, groups=np.array([0, 0, 0, 0, 0, 1])))
    np.testing.assert_allclose(alone[0], [0.5, 1 / 3 * 1.5 + 0.5], rtol=1e-5)
