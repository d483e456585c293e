"""`idleness classify`, and JSON Lines as people save them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROWS = [
    json.loads(line) for line in (Path(__file__).parents[1] / "data/verdicts.jsonl").read_text().splitlines()
]
LINE = (
    '{"now":5,"state":{"activity":"idle","activityAt":0},'
    '"childWork":{"outcome":"not_checked"},"idleAfterMs":9}'
)
COMMAND = [sys.executable, "-m", "idleness_adapters", "classify"]


def test_every_pinned_row_gets_its_verdict_from_a_real_process():
    questions = "".join(json.dumps(row["input"]) + "\n" for row in ROWS)
    output = subprocess.run(COMMAND, input=questions, capture_output=True, text=True, check=True).stdout
    verdicts = [json.loads(line) for line in output.splitlines()]
    assert len(verdicts) == 240
    for row, verdict in zip(ROWS, verdicts, strict=True):
        assert row["expected"].items() <= verdict.items(), row["input"]


def test_it_answers_each_line_as_it_comes_and_ends_quietly_when_its_reader_does():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(COMMAND, text=True, bufsize=1, **pipes) as process:
        print(LINE, file=process.stdin)
        assert json.loads(process.stdout.readline())["retryAt"] == 9
        process.stdout.close()
        print(LINE, file=process.stdin)
        process.stdin.close()
        assert process.stderr.read() == ""


@pytest.mark.parametrize("source", ["file", "-"])
@pytest.mark.parametrize(
    "saved",
    {
        "no last newline": f"{LINE}\n{LINE}".encode(),
        "from Windows": f"\ufeff{LINE}\r\n{LINE}\r\n".encode(),
        "two files joined": f"\ufeff{LINE}\n\ufeff{LINE}\n".encode(),
        "blank lines": f"\n  {LINE}\t\n \n{LINE}\n\n".encode(),
        "whole floats": f"{LINE}\n".replace("9", "9.0").replace("5", "5.0").encode() * 2,
        "numbers as text": f"{LINE}\n".replace("9", '"9"').replace("5", '"5"').encode() * 2,
        "snake case": f"{LINE}\n".replace("idleAfterMs", "idle_after_ms").encode() * 2,
        "Latin-1 in an unknown field": f'{LINE[:-1]},"note":"café"}}\n'.encode("latin-1") * 2,
    }.items(),
    ids=lambda saved: saved[0],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(idleness, saved, source):
    Path("file").write_bytes(saved[1])
    output = idleness("classify", source, input=saved[1]).stdout
    assert [json.loads(line)["retryAt"] for line in output.splitlines()] == [9, 9]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("# a comment", "not JSON: Expecting value, at column 1"),
        (json.dumps(json.loads(LINE), indent=2), "put each value on one line"),
        (f"[{LINE}]", "give one object on each line"),
        ("[" * 99_999, "nests too deeply"),
        ("{}", "now: Field required"),
        (LINE.replace("5", "NaN"), "now: Input should be a finite number"),
        (LINE.replace("9", "-9"), "idleAfterMs: Input should be greater than or equal to 0 (found -9)"),
        (LINE.replace('"idle"', '"Idle"'), "state.activity: Input should be 'idle', 'prompting'"),
    ],
    ids=range(8),
)
def test_a_bad_line_is_named_after_the_good_ones_are_answered(idleness, line, message):
    result = idleness("classify", input=f"{LINE}\n\n{line}\n{LINE}\n", code=2)
    assert len(result.stdout.splitlines()) == 1
    assert result.stderr.startswith("Error: standard input, line 3: ")
    assert message in result.stderr


def test_utf_16_is_named_as_the_cause(idleness):
    assert "save the file as UTF-8" in idleness("classify", input=LINE.encode("utf-16"), code=2).stderr


def test_a_questions_own_limit_comes_before_a_flag(idleness):
    questions = LINE + "\n" + LINE.replace(',"idleAfterMs":9', "")
    output = idleness("classify", "--idle-after", "2s", input=questions).stdout
    assert [json.loads(line)["retryAt"] for line in output.splitlines()] == [9, 2000]
