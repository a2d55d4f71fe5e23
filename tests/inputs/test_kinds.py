import jax
import numpy as np

from uqjax.inputs import KINDS

IMAGE, TABLE = KINDS["image"], KINDS["table"]


def test_an_image_has_a_mirrored_view_for_any_batch_size():
    x = np.arange(6, dtype=np.float32).reshape(1, 2, 3, 1)
    batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 2, 3, 1"), x.dtype)
    mirror = jax.export.export(jax.jit(lambda x: IMAGE.view(x, 1)))(batch)
    assert mirror.call(x)[0, ..., 0].tolist() == [[2, 1, 0], [5, 4, 3]]
    assert IMAGE.view(x, 0) is x
    assert IMAGE.max_views == 2


def test_a_row_is_its_only_view():
    x = np.ones((1, 3))
    assert TABLE.view(x, 0) is x
    assert TABLE.max_views == 1
