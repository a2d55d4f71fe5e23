import chex
import numpy as np

import uqjax
from tests import tiny
from tests.tiny import KEY
from uqjax.data.arrays import Split
from uqjax.data.dataset import load_dataset
from uqjax.data.stream import stream_examples
from uqjax.inputs import lazy
from uqjax.inputs.layout import Layout


def test_streamed_members_train_as_resident_ones_do():
    options = {"num_members": 2, "heads_together": True, "epochs": 2, "key": KEY}
    streamed, resident = (
        uqjax.fit("deep_ensemble", "mlp", tiny.blobs(), stream=stream, **options)
        for stream in (True, False)
    )
    chex.assert_trees_all_close(streamed, resident, atol=1e-5)


def test_a_stream_keeps_its_order_and_reads_little_ahead():
    read = []

    class Counted(lazy.LazyImages):
        def image(self, row):
            read.append(row)
            return super().image(row)

    images = np.arange(5000, dtype=np.float32).reshape(-1, 1, 1, 1)
    rows = np.random.default_rng(0).permutation(5000).reshape(-1, 2, 5)
    batches = stream_examples(Split(Counted(images, Layout((1, 1, 1))), -np.arange(5000)), rows)
    for expected, (inputs, targets) in zip(rows[:3], batches, strict=False):
        np.testing.assert_array_equal(inputs[..., 0, 0, 0], expected)
        np.testing.assert_array_equal(targets, -expected)
    assert set(read) <= set(rows[:12].ravel())


def test_large_sets_stream(monkeypatch):
    data = load_dataset(tiny.images())
    assert not data.streams
    monkeypatch.setattr(lazy, "STREAM_BYTES", 71 * 64 - 1)
    assert data.streams
