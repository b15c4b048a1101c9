"""tools/check_gpu and the benchmark, as far as they run without a GPU."""

import json
import sys

import pytest
import torch
from targets import ROOT, output_of, run_python

from tools.gpu_check import sweep
from tools.gpu_check.__main__ import run_all
from tools.gpu_check.stages import Stage, stages


def test_stages_keep_their_findings_and_the_next_one_runs(tmp_path):
    def python(script, seconds=60, **options):
        return Stage(seconds, [sys.executable, "-uc", script], **options)

    findings = tmp_path / "findings"
    slow = f"import time; print('so far'); open({str(findings)!r}, 'w').write('a table'); time.sleep(99)"
    chosen = {
        "slow": python(slow, 3, findings=findings),
        "broken": python("raise ValueError('the cause')"),
        "missing": Stage(9, ["no-such-program"]),
        "good": python("print('all well')"),
    }
    assert not run_all(chosen, tmp_path / "report")
    report = (tmp_path / "report").read_text()
    for line in (
        "so far\na table\nslow: cut short",
        "ValueError: the cause",
        "broken: failed with status 1",
        "missing: could not start",
        "all well\n\ngood: passed",
    ):
        assert line in report


def test_first_four_stages_fit_in_eight_minutes(tmp_path):
    known = stages(False, tmp_path)
    assert list(known) == [
        "build",
        "digests",
        "benchmark",
        "tests",
        "sweep",
        "memcheck",
        "racecheck",
    ]
    assert sum(stage.seconds for stage in list(known.values())[:4]) <= 480


@pytest.mark.parametrize("name", ["digests", "memcheck"])
def test_each_word_of_a_selection_finds_a_gpu_test(tmp_path, name):
    command = stages(False, tmp_path)[name].command
    options = command[command.index("pytest") + 1 :]
    found = output_of("-m", "pytest", "--collect-only", *options, "-qq", cwd=ROOT)
    for word in options[options.index("-k") + 1].split(" or "):
        assert word in found


def test_bad_limit_is_refused():
    result = run_python("-m", "tools.gpu_check", "--limit", "tests", "soon", cwd=ROOT)
    assert "but got tests soon" in result.stderr


def test_sweep_says_where_the_policy_lost():
    shape = sweep.Shape("with", 1, 32, 1, torch.float32)
    assert "chose a, SLOWER by 1.50 than b" in sweep.line_for(shape, "a", {"a": 3, "b": 2})
    assert "chose a, best" in sweep.line_for(shape, "a", {"a": 2.02, "b": 2})


def test_benchmark_rehearses_every_cuda_suite(tmp_path):
    suites = ["targets", "weights", "sweep", "growth", "logits", "alias", "sampler", "cliffs"]
    suites += ["decoding", "graphs", "replay"]
    options = ["--device", "rehearsal", "--seconds", 1e-6, "--output", tmp_path]
    output_of("-m", "tools.benchmark", *options, "--suites", *suites, cwd=ROOT)
    results = json.loads((tmp_path / "rehearsal.json").read_text())["suites"]
    assert list(results) == suites
    assert results["targets"][0]["microseconds"].keys() == {"eager", "graph"}
    assert not any(result["failures"] for suite in results.values() for result in suite)


def test_benchmark_writes_its_three_files(tmp_path):
    options = ["--suites", "growth", "--match", "k=100 without", "--output", tmp_path]
    output_of("-m", "tools.benchmark", *options, cwd=ROOT)
    report = json.loads((tmp_path / "cpu.json").read_text())
    assert report["machine"]["torch"] == torch.__version__
    assert report["suites"]["growth"][0]["microseconds"]["eager"].keys() == {"ours", "torch"}
    assert "| 1 x 1,000,000, k=100 without |" in (tmp_path / "cpu.md").read_text()
    assert (tmp_path / "cpu.png").read_bytes().startswith(b"\x89PNG")
