import itertools

import numpy as np
import pytest

from uqjax.errors import InputError
from uqjax.faces.pairs import labelled_pairs, read_pairs, resolve_pairs

NAMES = ["Al_B/Al_B_0001.jpg", "Al_B/Al_B_0010.jpg", "s1/1.pgm", "s1/2.pgm", "s1/b_2.pgm"]


@pytest.mark.parametrize("labels", ["bacabbd", "abc", "aaa", "a", ""])
def test_every_pair_once(labels):
    found = [(*sorted(p[:2]), p[2]) for p in zip(*labelled_pairs(list(labels)), strict=True)]
    every = itertools.combinations(range(len(labels)), 2)
    assert sorted(found) == [(i, j, labels[i] == labels[j]) for i, j in every]


def test_a_seeded_uniform_sample_of_billions():
    labels = np.random.default_rng(0).integers(0, 100, 100_000)
    left, right, genuine = pairs = labelled_pairs(labels, limit=2000)
    assert genuine.sum() == (~genuine).sum() == 2000
    np.testing.assert_array_equal(labels[left] == labels[right], genuine)
    assert len(set(map(frozenset, zip(left, right, strict=True)))) == 4000
    assert np.mean(labels[np.r_[left, right]] < 25) == pytest.approx(0.25, abs=0.02)
    np.testing.assert_array_equal(pairs, labelled_pairs(labels, limit=2000))
    assert (left != labelled_pairs(labels, limit=2000, seed=1).left).any()


def resolved(tmp_path, content):
    (path := tmp_path / "pairs.txt").write_bytes(content)
    return np.array(resolve_pairs(read_pairs(path), NAMES)).T.tolist()


@pytest.mark.parametrize(
    "content",
    [
        b"1\t1\nAl_B\t1\t10\ns1\t1\tAl_B\t10\n",
        b"\xef\xbb\xbf1\r\nAl_B 1  10 \r\n\r\ns1 1 Al_B 0010",
        b"# Mine\nal_b 1 10\ns1 1 Al_B 10\n",
    ],
)
def test_pairs_file(tmp_path, content):
    assert resolved(tmp_path, content) == [[0, 1, True], [2, 1, False]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"1\nAl_B 1 10\nAl_B one 10", "line 3"),
        (b"Al_B 1 10\n1 1", "line 2"),
        (b"10 300\nAl_B 1 10", "6000 pairs, but 1"),
        (b"Al_B 1 10\n\nAl_B 1 3", "line 3 .* image 3 of Al_B"),
        (b"s1 1 2", "s1/2.pgm or s1/b_2.pgm"),
        (b"", "no pairs"),
        (
            b"PK\x03\x04\x14\0\x06\0\x08\0\0\0!\0b\xee\x9dh^\x01\0\0\x90\x04\0\0",
            "cannot be read as text",
        ),
    ],
)
def test_bad_pairs_file(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        resolved(tmp_path, content)
