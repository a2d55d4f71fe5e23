import jax
import numpy as np

import uqjax
from evaluate.experiments.skipped_branches import MaskingMCSD
from uqjax.models.kept_rows import BalancedNoise, balanced


def test_only_one_side_skips_and_both_keep_a_branch_as_often():
    skipping, masking = (
        balanced(method(drop_rate=0.4).training_noise(), 4096, 1)
        for method in (uqjax.methods.MCSD, MaskingMCSD)
    )
    assert isinstance(skipping, BalancedNoise)
    assert not isinstance(masking, BalancedNoise)
    for noise in (skipping, masking):
        kept = noise.gate(jax.random.key(0), np.float32(1), 4096) > 0
        assert abs(kept.mean() - 0.6) < 0.03
