"""A study's faults come all at once, each on the line that needs mending."""

import pytest

from fedward.study.loading import examine
from fedward.study.yaml_text import LineError, lines_of, parse_yaml

LEAST = "name: a\ntask: classification\ndataset: d\n"


@pytest.mark.parametrize(
    ("text", "line", "told"),
    [
        ("training: {rounds: 3\nseed: 1\n", 4, "the { on this line"),
        ("classes: [a, b\n\nseed: 1\n", 4, "the [ on this line"),
        ("classes: [a,\n\n", 4, "bracket is not closed"),
        ('description: "a\nseed: 1\n', 4, "quotation mark on this line"),
        ("training\n  rounds: 3\n", 4, "needs a colon"),
        ("training:\n  rounds 3\n  lr: 1\n", 5, "needs a colon"),
        ("training:\n  rounds:3  # a: b\n\n  lr: 1\n", 5, "needs a colon"),
        ("training:\n  lr: 1\n  rounds 3\nseed: 1\n", 6, "needs a colon"),
        ("training:\n  rounds: 3\n   lr: 1\n", 6, "wrong indentation"),
        ("training:\n    rounds: 3\n  lr: 1\n", 6, "not indented like"),
        ("description: a: b\n", 4, "second colon"),
    ],
)
def test_a_slip_in_the_yaml_is_put_on_its_own_line(text, line, told):
    with pytest.raises(LineError) as caught:
        parse_yaml((LEAST + text).encode(), "text")
    assert (caught.value.line, told in str(caught.value)) == (line, True), caught.value


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        (
            "training: {rounds: many}\nholdout: {test: 0.85}\nmodel:\n  name: unet\n",
            {"training.rounds": 4, "holdout": 5, "model.name": 7},
        ),
        ("evaluation:\n  runs:\n  - 0123456789ab\n  - x\n", {"evaluation.runs.1": 7}),
        # The defaults that stand in for a faulty key cause no fault of their own.
        ("modle: {name: small_cnn}\nimage: {size: 8}\n", {"modle": 4}),
        ("privacy: {unit: patient, epsilon: x}\n", {"privacy.epsilon": 4}),
        ("rounds: 3\n", {"rounds": 4}),
    ],
)
def test_faults_of_keys_of_sections_and_across_sections_come_together(text, lines):
    document = parse_yaml(content := (LEAST + text).encode(), "text")
    keys = [problem.partition(":")[0] for problem in examine(document).problems]
    assert (lines_of(content, keys), len(keys)) == (lines, len(lines))
    assert document == parse_yaml(content, "text")
