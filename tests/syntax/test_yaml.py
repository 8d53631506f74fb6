"""The bundle has PyYAML alone, and the wheel has libyaml too. Both must read a file alike."""

import random

import pytest
import yaml

from preflight.syntax import documents, shell
from preflight.syntax.options import Table
from preflight.text.errors import InputError

POD = """\
kind: Pod # a comment
spec:
  containers:
  - name: "a b"
    command: [curl, http://n0:80/a?b=c, 'it''s', "${NAME}"]
    env:
      - {name: A, value: 1}
      - &b {name: B, value: ~}
    args:
      - sh
      - |
        srun -lN2
          ./train # stays
      - >-
        one
        two
"""


def read(text):
    try:
        return [field.value for field in documents.parse(text, "pod.yaml")]
    except InputError:
        return None


def read_in_the_bundle(text):
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(yaml, "CBaseLoader")
        return read(text)


@pytest.mark.parametrize(
    "text",
    [
        POD,
        POD.replace(" # a", "\t# a"),
        POD.replace(": ", ":\t"),
        POD.replace("Pod # a comment", "Pod\t").replace("spec:", "spec: \t"),
        POD.replace(", ", ",\n\t"),
        POD.replace("a b", "a\tb").replace("  ./train", "\t./train").replace("- sh", "- s\th"),
    ],
    ids=["plain", "before a comment", "after a key", "at the end", "in a flow", "in values"],
)
def test_both_read_what_libyaml_reads(text):
    expected = yaml.load(text.replace("~", "x"), yaml.CBaseLoader)
    assert read_in_the_bundle(text.replace("~", "x")) == read(text.replace("~", "x")) == [expected]


def test_both_read_a_mistyped_file_alike():
    chance = random.Random(1)
    for _ in range(300):
        at = chance.randrange(len(POD))
        text = POD[:at] + chance.choice(["\t", " ", "\n", "\t#", "", "-", '"', "\xa0", "é"]) + POD[at + 1 :]
        assert read_in_the_bundle(text) == read(text), text


def test_a_value_keeps_its_line_through_the_shell_and_the_options():
    (container,) = documents.parse(POD, "pod.yaml")[0].at("spec", "containers").items()
    assert [word.line for word in container.at("args").texts()] == [10, 11, 14]
    _, command, _ = next(shell.commands(container.at("args").texts()[1]))
    nodes = Table("label|l nodes|N=").parse(shell.words(command, {}), 1).options.text("nodes")
    assert (nodes, nodes.file, nodes.line) == ("2", "pod.yaml", 11)
