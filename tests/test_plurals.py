"""A message's nouns and verbs agree with its counts."""

import numpy as np
import pytest

from paddlecnn.data import caveats
from paddlecnn.plurals import counted


def test_a_count_and_its_noun():
    assert [counted(n, "image") for n in (0, 1, 1200)] == ["0 images", "1 image", "1,200 images"]
    assert [counted(n, "class", "classes") for n in (1, 2)] == ["1 class", "2 classes"]


@pytest.mark.parametrize(
    ("leaked", "total", "start"),
    [
        (1, 400, "1 of the 400 test images is a copy"),
        (2, 400, "2 of the 400 test images are copies"),
        (3, 3, "All 3 test images are copies"),
        (1, 1, "The one test image is a copy"),
    ],
)
def test_a_caveat_agrees_with_its_count(leaked, total, start):
    assert caveats.leak(np.arange(total) < leaked, "test", ["equal pixels"]).startswith(start)
