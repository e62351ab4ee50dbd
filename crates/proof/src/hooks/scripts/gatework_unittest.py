"""Has unittest report each test to gatework."""

from __future__ import annotations

import sys
from typing import Any

from gatework_results import Results, worse

OUTCOME_BY_METHOD = {
    "addFailure": "failed",
    "addError": "error",
    "addSkip": "skipped",
    "addExpectedFailure": "skipped",
    "addUnexpectedSuccess": "failed",
    "addSubTest": "failed",
}


def amend(runner_class: Any) -> None:
    run = runner_class.run

    def run_and_report(runner: Any, suite: Any) -> Any:
        results = Results.begin("unittest")
        if results is None:
            return run(runner, suite)
        if results.keeps_going:
            runner.failfast = False
        if results.selected is not None:
            keep_selected(suite, results)
        make_result = runner._makeResult
        runner._makeResult = lambda: Observer(results).attach(make_result())
        try:
            result = run(runner, suite)
        finally:
            results.end()
        if results.is_forgiven():
            result.failures = []
            result.errors = []
            result.unexpectedSuccesses = []
        return result

    runner_class.run = run_and_report


def keep_selected(suite: Any, results: Results) -> bool:
    """Takes the other tests out of a suite. For a single test, it returns whether that stays."""
    if hasattr(suite, "_tests"):
        suite._tests = [test for test in suite._tests if keep_selected(test, results)]
        return True
    if not hasattr(suite, "id") or is_load_failure(suite):
        return True
    file, names = identify(suite)
    return results.wants(file, names[-1])


def is_load_failure(test: Any) -> bool:
    """Whether this stands for a module that can't be imported, or a class that can't be set up."""
    return type(test).__name__ in ("_FailedTest", "_ErrorHolder")


def identify(test: Any) -> tuple[str, list[str]]:
    if hasattr(test, "_dt_test"):
        return test._dt_test.filename or "", [test.id()]
    module = type(test).__module__
    file = getattr(sys.modules.get(module), "__file__", None) or module
    return file, [type(test).__name__, test._testMethodName]


class Observer:
    """Follows the calls that a run makes to its result."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self.outcome = ("passed", "")

    def attach(self, result: Any) -> Any:
        for method in [*OUTCOME_BY_METHOD, "stopTest"]:
            if hasattr(result, method):
                setattr(result, method, self.observing(method, getattr(result, method)))
        return result

    def observing(self, method: str, original: Any) -> Any:
        def observe_and_call(test: Any, *details: Any) -> Any:
            self.observe(method, test, details[-1] if details else "")
            return original(test, *details)

        return observe_and_call

    def observe(self, method: str, test: Any, detail: Any) -> None:
        message = ""
        if isinstance(detail, tuple):
            message = f"{detail[0].__name__}: {detail[1]}"
        if is_load_failure(test):
            if method == "addError":
                self.results.add("", [test.id()], "", "not_loaded", message)
        elif method == "stopTest":
            file, names = identify(test)
            self.results.add(file, names, "", *self.outcome)
            self.outcome = ("passed", "")
        elif detail is not None and type(test).__name__ != "_SubTest":
            if method == "addExpectedFailure":
                message = "expected to fail"
            self.outcome = worse(self.outcome, (OUTCOME_BY_METHOD[method], message))
