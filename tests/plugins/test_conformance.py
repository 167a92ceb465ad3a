import json
from pathlib import Path

import pytest

from paddlecnn.errors import PaddleCNNError
from paddlecnn.testing import model_cases, reader_cases
from paddlecnn.testing.model_checks import MODEL_CHECKS
from paddlecnn.testing.reader_checks import READER_CHECKS

FAULTY = (Path(__file__).parent / "samples/faulty.py").read_text()
WORDS = {
    "builds_the_same_graph_twice": "Two builds differ at 'head",
    "honours_the_class_count": "must return 2 logits",
    "gives_every_parameter_a_gradient": "does not depend on 'conv1.weight', 'conv1.bias'",
    "fits_one_batch": "at most 2 right",
    "evaluates_the_same_whatever_the_batch": "alone and in a batch differ",
    "agrees_between_lowerings": "tuned and plain lowerings differ",
    "survives_saving": "'cumsum'",
    "gives_valid_images": "Sample 0 is no image",
    "gives_valid_labels": "the label 2",
    "repeats_itself": "different samples",
    "has_the_same_classes_in_all_splits": "test split has 'c'",
    "recognises_its_own_data": "yes to an empty folder",
}


@pytest.mark.parametrize("check", MODEL_CHECKS + READER_CHECKS, ids=lambda check: check.__name__)
def test_each_check_fails_on_a_plugin_written_to_break_it(check, install):
    name = check.__name__
    install("faulty", FAULTY, models=[name], readers=[name])
    cases = model_cases(name) if check in MODEL_CHECKS else reader_cases(name)
    with pytest.raises(PaddleCNNError, match=WORDS[name]):
        next(case for case in cases if case.check is check).run()


def test_a_layer_must_agree_with_its_dynamic_mode(install):
    install("faulty", FAULTY, ["differs_in_dynamic_mode"])
    cases = {case.promise: case for case in model_cases("differs_in_dynamic_mode")}
    cases["fits one batch"].run()
    with pytest.raises(PaddleCNNError, match="static and dynamic mode differ"):
        cases["agrees between lowerings"].run()


def test_a_native_crash_is_a_line_in_the_report(install, run):
    source = FAULTY + "\nfrom os import abort\naborts = lambda: abort()\n"
    install("my_plugin", source, readers=["aborts", "needs_data"])
    report = json.loads(run("plugins", "check", "My-Plugin", "--json", status=1).stdout)
    first, *_, last = report["checks"]
    assert (first["name"], first["status"]) == ("aborts", "failed")
    assert "The worker process" in first["reason"]
    assert (last["name"], last["status"]) == ("needs_data", "skipped")


def test_a_reader_without_an_example_is_checked_on_the_users_data(install, run, tmp_path):
    install("faulty", FAULTY, readers=["needs_data"])
    lines = run(
        "plugins", "check", "faulty", "--data", f"needs_data:{tmp_path}"
    ).stdout.splitlines()
    assert lines[0] == "passed  reader needs_data gives valid images"
    assert lines[-1] == "5 passed"
    assert (
        "no reader 'other'" in run("plugins", "check", "faulty", "--data", "other", status=2).stderr
    )
    assert "Did you mean 'faulty'?" in run("plugins", "check", "fauly", status=1).stderr
