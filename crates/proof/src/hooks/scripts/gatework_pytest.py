"""A plugin that has pytest report each test to gatework. PYTEST_DONT_REWRITE"""

from __future__ import annotations

import os
from typing import Any

from gatework_results import Results, worse

TESTS_FAILED = 1
NO_TESTS_COLLECTED = 5


def pytest_cmdline_main(config: Any) -> None:
    results = Results.begin("pytest")
    if results is None:
        return
    if results.keeps_going:
        config.option.maxfail = 0
        config.option.continue_on_collection_errors = True
    if results.selected is not None and hasattr(config.option, "numprocesses"):
        # The workers of pytest-xdist would collect every test.
        config.option.numprocesses = 0
        config.option.dist = "no"
        config.option.tx = []
    root = getattr(config, "rootpath", None) or config.rootdir
    config.pluginmanager.register(Reporter(results, str(root)))


class Reporter:
    def __init__(self, results: Results, root: str) -> None:
        self.results = results
        self.root = root
        self.unfinished: dict[str, tuple[str, str]] = {}

    def parse(self, test_id: str) -> tuple[str, list[str], str]:
        """Splits a test's id into its file, its names and its parameters."""
        file, _, rest = test_id.partition("::")
        names, bracket, parameters = rest.partition("[")
        file = os.path.normpath(os.path.join(self.root, file))
        return file, names.split("::") if names else [], bracket + parameters

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        if self.results.selected is not None:
            items[:] = [item for item in items if self.is_wanted(item.nodeid)]

    def is_wanted(self, test_id: str) -> bool:
        file, names, _ = self.parse(test_id)
        return self.results.wants(file, names[-1] if names else "")

    def pytest_collectstart(self, collector: Any) -> None:
        file, _, _ = self.parse(collector.nodeid)
        is_module = type(collector).__name__ in ("Module", "DoctestModule")
        if is_module and not self.results.wants_file(file):
            # Importing every file of tests is most of what a short run costs.
            collector.collect = list

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            file, names, _ = self.parse(report.nodeid)
            last_line = str(report.longrepr).strip().rpartition("\n")[2]
            self.results.add(file, names, "", "not_loaded", last_line)

    def pytest_runtest_logreport(self, report: Any) -> None:
        test_id = report.nodeid
        if report.outcome == "rerun":
            self.unfinished.pop(test_id, None)
            return
        if report.when == "setup" and report.passed:
            return
        so_far = self.unfinished.pop(test_id, None)
        if report.when == "teardown" and report.passed and so_far is None:
            # The test never ran, or is about to be run again.
            return
        outcome = worse(so_far or ("passed", ""), outcome_of(report))
        if report.when in ("setup", "call"):
            self.unfinished[test_id] = outcome
        else:
            self.results.add(*self.parse(test_id), *outcome)

    def pytest_sessionfinish(self, session: Any) -> None:
        is_about_tests = session.exitstatus in (TESTS_FAILED, NO_TESTS_COLLECTED)
        if is_about_tests and self.results.is_forgiven():
            session.exitstatus = 0

    def pytest_unconfigure(self) -> None:
        self.results.end()


def outcome_of(report: Any) -> tuple[str, str]:
    if report.failed:
        crash = getattr(report.longrepr, "reprcrash", None)
        message = crash.message if crash else str(report.longrepr)
        return "failed" if report.when == "call" else "error", message
    if hasattr(report, "wasxfail"):
        return "skipped", "expected to fail"
    is_subtest = hasattr(report, "context")
    if report.skipped and not is_subtest:
        return "skipped", ""
    return "passed", ""
