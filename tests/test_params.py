import pytest
from helpers import CHECKOUT

from tandem.errors import BadInput
from tandem.params import ParamsFile, parse_assignments
from tandem.recipes import resolve

TEXT = (CHECKOUT / "params.yaml").read_text()


def read(tmp_path, content):
    path = tmp_path / "params.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return resolve(ParamsFile.read(path), tmp_path)[1]


@pytest.mark.parametrize(
    "variant",
    [
        "\ufeff" + TEXT,
        TEXT.replace("\n", "\r\n"),
        "---\n" + TEXT.rstrip(),
        TEXT.replace("learning_rate: 0.001", "learning_rate: 1e-3"),
        TEXT.replace("temperature: 1.0", "temperature: 1"),
        TEXT.replace("rl: true", "rl: True").replace("16384", "16_384"),
    ],
    ids=["byte-order mark", "CRLF", "document start", "exponent", "whole number", "spelling"],
)
def test_ordinary_ways_to_save_the_file_change_nothing(tmp_path, variant):
    assert variant != TEXT
    assert read(tmp_path, variant) == read(tmp_path, TEXT)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  epochs:", "  epocs:", "unknown key 'train_student.epocs'. Did you mean 'epochs'?"),
        ("evaluate:", "evaluation:", "unknown key 'evaluation'. Did you mean 'evaluate'?"),
        ("  hidden:", "  level:", "Did you mean 'task.level'?"),
        ("epochs: 4", "epochs: four", "train_student.epochs is 'four', but should be a whole"),
        ("epochs: 4", "epochs: true", "should be a whole number"),
        ("epochs: 4", "epochs: 0", "should be greater than or equal to 1"),
        ("rl: true", "rl: off", "feedback.rl is 'off', but should be true or false"),
        ("clip: 0.2", "clip: .nan", "should be a finite number"),
        ("clip: 0.2", "clip:", "train_student.clip is empty"),
        ("kind: model", "kind: llm", "should be 'model', 'table', 'random' or 'none'"),
        ("  clip: 0.2", "  epochs: 5", "the key 'epochs' is repeated"),
        ("  clip: 0.2", "\tclip: 0.2", "Indent with spaces"),
        ("recipe: subgoals", "recipe: subgoal", "Did you mean 'subgoals'?"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_fix(tmp_path, old, new, message):
    line = TEXT[: TEXT.index(old)].count("\n") + 1
    with pytest.raises(BadInput) as error:
        read(tmp_path, TEXT.replace(old, new, 1))
    assert f"params.yaml, line {line}: " in str(error.value)
    assert message in str(error.value)
    assert "missing" not in str(error.value)


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "must hold keys and values"),
        (TEXT.replace("  clip: 0.2\n", ""), "'train_student.clip' is missing"),
        (TEXT.encode("utf-16"), "Save it as UTF-8"),
        (TEXT + "#" * 200_000, "larger than the limit"),
        ("a: " + "[" * 5000, "nested deeper than the limit"),
        (TEXT + ALIASES, "unknown key 'a0'"),
        (TEXT.replace("rl: true", "rl: false").replace("back: false", "back: true"), "needs feed"),
    ],
    ids=["empty", "missing key", "UTF-16", "huge", "deep", "aliases", "contradiction"],
)
def test_a_file_that_cannot_be_used_is_refused(tmp_path, content, message):
    with pytest.raises(BadInput, match=message):
        read(tmp_path, content)


def test_assignments_are_typed_and_keep_the_comments(tmp_path):
    file = ParamsFile(TEXT)
    file.update(parse_assignments(["seed=7", "feedback.rl=false", "teacher.model=a=b c"]))
    params = read(tmp_path, file.text())
    assert (params.seed, params.feedback.rl, params.teacher.model) == (7, False, "a=b c")
    assert "# decides all randomness" in file.text()
