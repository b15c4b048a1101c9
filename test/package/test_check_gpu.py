"""tools/check_gpu and the benchmark, as far as they run without a GPU."""

import json
import sys

import pytest
import torch
from targets import ROOT, output_of

from tools.gpu_check import sweep
from tools.gpu_check.__main__ import run, stages
from tools.launch_probe import probe

ENDLESS = "import time; time.sleep(999)"


def python(script, seconds=60):
    return seconds, [sys.executable, "-uc", script]


def outcomes(folder):
    return json.loads((folder / "check_gpu.json").read_text())


def test_stages_keep_their_output_and_the_next_one_runs(tmp_path, capsys):
    chosen = {
        "slow": python(f"print('so far'); {ENDLESS}", 2),
        "broken": python("raise ValueError('the cause')"),
        "sanitized": python(f"print('========= Invalid __global__ read'); {ENDLESS}", 2),
        "good": python("print('all well')"),
    }
    assert not run(chosen, tmp_path, 120, False)
    assert [one.split()[0].strip(":") for one in outcomes(tmp_path).values()] == [
        "cut",
        "failed",
        "failed",
        "passed",
    ]
    assert "ValueError: the cause" in capsys.readouterr().out
    for line in ("so far", "ValueError: the cause", "all well"):
        assert line in (tmp_path / "check_gpu.txt").read_text()


def test_a_call_ends_in_time_and_a_second_goes_on(tmp_path):
    log = tmp_path / "log"

    def logging(name, then=""):
        return python(f"open({str(log)!r}, 'a').write('{name} '); {then}", 9999)

    chosen = {name: logging(name) for name in ("build", "first", "endless", "last")}
    assert not run(chosen | {"endless": logging("endless", ENDLESS)}, tmp_path, 5, False)
    assert run(chosen, tmp_path, 60, True)
    assert log.read_text() == "build first endless build last endless "


def test_failed_build_ends_the_run_with_the_compilers_error(tmp_path, capsys):
    compiler = "print('a.cu(3): error: no'); print('noise\\n' * 500); 1 / 0"
    assert not run({"build": python(compiler), "tests": python("")}, tmp_path, 60, False)
    printed = capsys.readouterr().out
    assert "a.cu(3): error: no" in printed and "noise" not in printed
    assert outcomes(tmp_path)["tests"] == "not run"


def test_sweep_starts_on_both_sides_of_every_threshold():
    def route(shape):
        return shape.route(probe(True), 132)

    def thresholds(shapes):
        return {
            (sweep.CALLS[shape.call][0], axis, route(pair[0]), route(pair[1]))
            for shape in shapes
            for axis in ("rows", "length", "count")
            for pair in sweep.switches(shape, axis, route)
            if set(pair) <= set(shapes)
        }

    shapes = sweep.shapes(route)
    first = thresholds(shapes[:100])
    assert first == thresholds(shapes)
    assert ("race", "count", "race_screened", "race_binned") in first
    assert sweep.Shape("without", 64, 128_256, 257, torch.float32) in shapes[:40]


@pytest.mark.parametrize("name", ["digests", "memcheck"])
@pytest.mark.slow
def test_each_word_of_a_selection_finds_a_gpu_test(tmp_path, name):
    command = stages(False, tmp_path)[name][1]
    options = command[command.index("pytest") + 1 :]
    found = output_of("-m", "pytest", "--collect-only", *options, "-qq", cwd=ROOT)
    for word in options[options.index("-k") + 1].split(" or "):
        assert word in found


def test_sweep_says_where_the_policy_lost():
    shape = sweep.Shape("with", 1, 32, 1, torch.float32)
    assert "chose a, SLOWER by 1.50 than b" in sweep.line_for(shape, "a", {"a": 3, "b": 2})
    assert "chose a, best" in sweep.line_for(shape, "a", {"a": 2.02, "b": 2})


@pytest.mark.slow
def test_benchmark_rehearses_every_cuda_suite(tmp_path):
    suites = ["targets", "weights", "sweep", "growth", "logits", "alias", "sampler", "cliffs"]
    suites += ["decoding", "graphs", "replay"]
    options = ["--device", "rehearsal", "--seconds", 1e-6, "--output", tmp_path]
    output_of("-m", "tools.benchmark", *options, "--suites", *suites, cwd=ROOT)
    results = json.loads((tmp_path / "rehearsal.json").read_text())["suites"]
    assert list(results) == suites
    assert results["targets"][0]["microseconds"].keys() == {"eager", "graph"}
    assert not any(result["failures"] for suite in results.values() for result in suite)


@pytest.mark.slow
def test_benchmark_writes_its_three_files(tmp_path):
    options = ["--suites", "growth", "--match", "k=100 without", "--output", tmp_path]
    output_of("-m", "tools.benchmark", *options, cwd=ROOT)
    report = json.loads((tmp_path / "cpu.json").read_text())
    assert report["machine"]["torch"] == torch.__version__
    assert report["suites"]["growth"][0]["microseconds"]["eager"].keys() == {"ours", "torch"}
    assert "| 1 x 1,000,000, k=100 without |" in (tmp_path / "cpu.md").read_text()
    assert (tmp_path / "cpu.png").read_bytes().startswith(b"\x89PNG")
    output_of("-m", "tools.benchmark", *options, "--resume", cwd=ROOT)
    assert json.loads((tmp_path / "cpu.json").read_text()) == report
