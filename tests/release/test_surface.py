"""Each text file here lists the public surface of the release that it is named after."""

from pathlib import Path

import pytest

import uqjax
from tests.release.surface import surface


@pytest.mark.parametrize("path", sorted(Path(__file__).parent.glob("*.txt")), ids=lambda p: p.stem)
def test_no_name_argument_or_flag_is_lost(path):
    lost = set(path.read_text().splitlines()) - set(surface())
    try:
        uqjax.layers.NNXStochasticDepth  # noqa: B018
    except ImportError:  # flax.nnx does not load under every JAX.
        lost = {entry for entry in lost if "NNX" not in entry}
    assert sorted(lost) == []
