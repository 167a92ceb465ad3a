"""When the tuned lowering is trusted, and what a user is told when it is not."""

import pytest

from paddlecnn.backend import verify
from paddlecnn.backend.cpu.autodiff import Tape
from paddlecnn.backend.lowering import choice
from paddlecnn.graph import ops


@pytest.fixture
def checks(monkeypatch, tmp_path):
    """The calls that an untested Paddle gives to a worker. Here they run in this process."""
    calls = []
    monkeypatch.setenv("PADDLECNN_CACHE", str(tmp_path))
    monkeypatch.setattr(verify, "TESTED_SETUPS", ())
    monkeypatch.setattr(verify, "call", lambda f, *more: calls.append(more) or f(*more))
    return calls


def choose_twice():
    graph, notes = verify.small_trial().graph, []
    return [verify.trusted_cpu_lowering(graph, "tuned", notes.append) for _ in range(2)], notes


def test_an_untested_paddle_is_checked_once(checks):
    assert choose_twice() == (["tuned", "tuned"], [])
    assert len(checks) == 1


def test_a_wrong_step_is_remembered_and_told_each_time(checks, monkeypatch, tmp_path):
    monkeypatch.setattr(Tape, "column_sums", lambda tape, x, factor=1: x.sum(0) * (factor * 0.9))
    chosen, notes = choose_twice()
    assert (chosen, len(checks), len(notes)) == (["plain", "plain"], 1, 2)
    assert "disagrees" in notes[1] and str(next(tmp_path.glob("checks/*"))) in notes[1]


def test_an_op_with_no_tuned_rule_runs_plain_and_says_so(monkeypatch):
    monkeypatch.setattr(choice, "PLAIN_ONLY", (ops.Pool,))
    chosen, notes = choose_twice()
    assert chosen[0] == "plain" and "'max_pool1'" in notes[0]
    graph = verify.small_trial().graph
    lowering = choice.make_lowering(graph, "cpu", "tuned", training=True, batch_size=2)
    assert type(lowering) is choice.PlainLowering
