import json

import pytest
from click.testing import CliRunner

from paddlecnn.cli.main import main
from paddlecnn.testing import model_cases

CASES = [
    *model_cases("densenet", options={"depth": 16}, input=(3, 16, 16)),
    *model_cases("shufflenet", options={"scale": "0.5"}),
]


def summary(*arguments):
    return CliRunner().invoke(main, ["summary", *arguments, "--json"])


@pytest.mark.parametrize("case", CASES, ids=str)
def test_keeps_the_contract(case):
    case.run()


@pytest.mark.parametrize(
    ("name", "twin"), [("densenet121", "densenet121"), ("shufflenet", "shufflenet_v2_x1_0")]
)
def test_has_as_many_parameters_as_paddles_own(name, twin):
    from paddle.vision import models

    theirs = getattr(models, twin)(num_classes=10).parameters()
    count = sum(int(parameter.size) for parameter in theirs if not parameter.stop_gradient)
    assert json.loads(summary(name).stdout)["parameters"] == count


def test_a_depth_that_fits_no_three_blocks_is_refused():
    assert "depth must be 6n + 4" in summary("densenet", "-M", "depth=41").stderr
