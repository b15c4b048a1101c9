"""tools/check_gpu and the benchmark, as far as they run without a GPU."""

import ast
import json
import sys
import time

import pytest
import torch
from targets import ROOT, SUPPORT_DIR, TEST_DIR, output_of, run_python

from tools.gpu_check import needs, summary, sweep
from tools.gpu_check.__main__ import SECONDS, Run
from tools.gpu_check.stages import BUILD_NEEDS, TEST_NEEDS, Stage, stages
from tools.launch_probe import probe


def python(script, share=1, **options):
    return Stage([sys.executable, "-uc", script], share, **options)


def run(chosen, folder, seconds=120, resumes=False):
    """Returns the summary, and whether every stage passed."""
    call = Run(chosen, folder, folder / "report", resumes)
    call.run(time.monotonic() + seconds)
    return call.summary(), call.has_passed()


def test_stages_keep_their_output_and_the_next_one_runs(tmp_path):
    chosen = {
        "slow": python("import time; print('so far'); time.sleep(99)", seconds=3),
        "broken": python("raise ValueError('the cause')"),
        "missing": Stage(["no-such-program"], 1),
        "good": python("print('all well')"),
    }
    text, has_passed = run(chosen, tmp_path)
    assert not has_passed
    for line in (
        "slow: cut short",
        "broken: failed with status 1",
        "missing: not run",
        "good: pas",
    ):
        assert line in text
    for line in ("so far", "ValueError: the cause", "all well", text):
        assert line in (tmp_path / "report").read_text()


def test_stages_share_the_time_and_a_second_call_goes_on(tmp_path):
    log = tmp_path / "log"

    def logging(name, then="", share=1):
        return python(f"open({str(log)!r}, 'a').write('{name} '); {then}", share)

    chosen = {
        "build": logging("build", share=None),
        "endless": logging("endless", "import time; time.sleep(999)"),
        "quick": logging("quick"),
    }
    text, _ = run(chosen, tmp_path, seconds=8)
    assert "--resume goes on with: endless." in text
    assert "quick: passed" in text
    text, has_passed = run(chosen | {"endless": logging("ended")}, tmp_path, resumes=True)
    assert has_passed
    assert log.read_text() == "build endless quick build ended "
    assert SECONDS <= 9 * 60


def test_sanitizers_error_counts_in_a_stage_that_is_cut_short(tmp_path):
    script = "import time; print('========= Invalid __global__ read'); time.sleep(99)"
    stage = python(script, seconds=3, alarm=stages(False, tmp_path)["memcheck"].alarm)
    assert "memcheck: failed: ========= Invalid" in run({"memcheck": stage}, tmp_path)[0]


def test_failed_build_ends_the_run_with_the_compilers_lines(tmp_path):
    compiler = "print('a.cu(3): error: no'); print('noise\\n' * 500 + 'ninja: stopped'); 1 / 0"
    text, has_passed = run({"build": python(compiler, None), "tests": python("")}, tmp_path)
    assert not has_passed
    for line in ("a.cu(3): error: no", "ninja: stopped", "tests: not run"):
        assert line in text
    assert len(text.splitlines()) < 100


def test_what_is_missing_is_named_before_anything_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler -O2")
    chosen = {
        "build": python("", None, needs=("torch", "c++")),
        "tests": python("", needs=("pytest", "no_such_package")),
        "other": python(""),
    }
    text, _ = run(chosen, tmp_path)
    assert "build: not run: it needs the program no-such-compiler\n" in text
    assert "tests: not run: it needs the package no_such_package\n" in text
    assert "other: not run\n" in text
    monkeypatch.delenv("CXX")
    assert "other: passed" in run(chosen, tmp_path)[0]


def test_needs_cover_what_collecting_the_tests_imports():
    files = [*TEST_DIR.rglob("test_*.py"), *SUPPORT_DIR.glob("*.py")]
    files += (ROOT / "tools/benchmark").glob("*.py")
    imported = set()
    for node in (node for file in files for node in ast.parse(file.read_text()).body):
        if isinstance(node, ast.Import):
            imported |= {alias.name.split(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            imported.add(node.module.split(".")[0])
    own = {file.stem for file in TEST_DIR.rglob("*.py")} | {"tools", "torch_multinomial"}
    assert imported - own - sys.stdlib_module_names <= {*BUILD_NEEDS, *TEST_NEEDS}
    assert not any(map(needs.lack_of, TEST_NEEDS))


@pytest.mark.parametrize("workers", [0, 2])
def test_tests_that_have_an_outcome_are_not_run_again(tmp_path, workers):
    outcomes, tests = tmp_path / "tests.jsonl", tmp_path / "test_some.py"
    command = ["-m", "pytest", "-p", "tools.gpu_check.outcomes", f"--outcomes={outcomes}"]
    tests.write_text("def test_bad(): raise ValueError('why')\ndef test_good(): pass\n")
    assert run_python(*command, "-n", workers, "-k", "bad", cwd=tmp_path).returncode == 1
    second = run_python(*command, "-n", workers, cwd=tmp_path)
    assert (second.returncode, len(outcomes.read_text().splitlines())) == (1, 2)
    text = summary.summarise([], {"tests": outcomes}, [])
    assert "tests: 1 failed, 1 passed\nFAILED test_some.py::test_bad: ValueError: why" in text


def test_summary_of_a_bad_day_has_under_100_lines(tmp_path):
    findings = {name: stage.findings for name, stage in stages(False, tmp_path).items()}
    del findings["build"]
    for path in findings.values():
        path.write_text("".join(f'["test{n}", "failed", "SLOWER"]\n' for n in range(999)))
    (tmp_path / "cuda.md").write_text("machine\n" + "| a case |\n" * 999)
    text = summary.summarise(["line"] * 12, findings, ["the end"] * 2)
    assert len(text.splitlines()) < 100
    assert text.count("| a case |") > 60
    assert "FAILED test0" in text


def test_sweep_starts_on_both_sides_of_every_threshold():
    def route(shape):
        return shape.route(probe(True), 132)

    def thresholds(shapes):
        return {
            (sweep.OPERATIONS[shape.call], axis, route(pair[0]), route(pair[1]))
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
    output_of("-m", "tools.benchmark", *options, "--resume", cwd=ROOT)
    assert json.loads((tmp_path / "cpu.json").read_text()) == report
