from typing import get_args

import pytest
from click.testing import CliRunner
from paddlecnn_vision import Network

from paddlecnn.cli.main import main
from paddlecnn.testing import model_cases

CASES = [
    *model_cases("vision-lenet", input=(3, 28, 28)),
    *model_cases("vision", input=(1, 33, 33)),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_keeps_the_contract(case):
    case.run()


def test_offers_each_of_paddles_networks():
    from paddle.vision import models

    assert set(get_args(Network)) == {name for name in models.__all__ if name.islower()}


def test_googlenets_three_outputs_become_one():
    result = CliRunner().invoke(main, ["summary", "vision", "-M", "network=googlenet"])
    assert result.exit_code == 0, result.output
    assert "layer.network._out2.weight" in result.stdout


def test_lenet_names_the_size_that_it_takes():
    result = CliRunner().invoke(main, ["summary", "vision-lenet", "--input", "3x32x32"])
    assert "made for --input 1x28x28" in result.stderr
