"""The contract between paddlecnn and its plugins, as checks that can be run.

`paddlecnn plugins check DIST` runs them, and so does this test:

    @pytest.mark.parametrize("case", cases("my-distribution"), ids=str)
    def test_keeps_the_contract(case):
        case.run()
"""

from paddlecnn.testing.subjects import CheckFailed
from paddlecnn.testing.suite import (
    Case,
    augmentation_cases,
    callback_cases,
    cases,
    model_cases,
    reader_cases,
)

__all__ = [
    "Case",
    "CheckFailed",
    "augmentation_cases",
    "callback_cases",
    "cases",
    "model_cases",
    "reader_cases",
]
