"""A pytest plugin that records each outcome at once, and leaves out the tests that have one."""

import json
from pathlib import Path
from typing import Any

import pytest

from .summary import read_outcomes


class Recorder:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.earlier = read_outcomes(path)

    def _record(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        crash = getattr(report.longrepr, "reprcrash", None)
        lines = crash.message.splitlines() if crash else report.longreprtext.splitlines()[-1:]
        entry = [report.nodeid, report.outcome, lines[0] if report.failed and lines else ""]
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(entry) + "\n")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            self._record(report)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._record(report)

    # Every xdist worker must leave out the same tests, also one that starts late.
    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["finished"] = list(self.earlier)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if any(outcome == "failed" for outcome, _ in self.earlier.values()):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        elif self.earlier and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK


FINISHED = pytest.StashKey[set[str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--outcomes", type=Path, help="the file that records each test's outcome")


def pytest_configure(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):
        config.stash[FINISHED] = set(config.workerinput["finished"])
    else:
        recorder = Recorder(config.getoption("--outcomes"))
        config.pluginmanager.register(recorder)
        config.stash[FINISHED] = set(recorder.earlier)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    items[:] = [item for item in items if item.nodeid not in config.stash[FINISHED]]
