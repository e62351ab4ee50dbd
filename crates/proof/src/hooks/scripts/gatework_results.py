"""Writes the results of one run of pytest or unittest, with a line of JSON for each test."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence

MAX_MESSAGE_LENGTH = 1000
OUTCOMES_FROM_BEST_TO_WORST = ["passed", "skipped", "failed", "error", "not_loaded"]


class Results:
    def __init__(self, runner: str, folder: str) -> None:
        self.runner = runner
        self.root = os.environ.get("GATEWORK_TESTS_ROOT", os.getcwd())
        self.keeps_going = os.path.exists(os.path.join(folder, "keep-going"))
        self.selected = read_selection(os.path.join(folder, "only-tests.json"))
        self.has_failure = False
        results = os.path.join(folder, "results")
        name = f"{len(os.listdir(results)) + 1:04}-{os.getpid()}.lines"
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        self.descriptor = os.open(os.path.join(results, name), flags, 0o644)
        # Tests replace functions such as these with mocks.
        self.write = os.write
        self.to_json = json.JSONEncoder().encode
        self.folder = folder

    @classmethod
    def begin(cls, runner: str) -> Results | None:
        """Returns None for a run that a test has started, whose tests are not the check's."""
        folder = os.environ.pop("GATEWORK_TESTS", "")
        return cls(runner, folder) if folder else None

    def end(self) -> None:
        os.environ["GATEWORK_TESTS"] = self.folder

    def relative(self, file: str) -> str:
        prefix = self.root + "/"
        # A project may use a Python that is too old for `removeprefix`.
        return file[len(prefix) :] if file.startswith(prefix) else file  # noqa: FURB188

    def wants_file(self, file: str) -> bool:
        return self.selected is None or self.relative(file) in self.selected

    def wants(self, file: str, name: str) -> bool:
        if self.selected is None:
            return True
        return name in self.selected.get(self.relative(file), ())

    def is_forgiven(self) -> bool:
        """Whether the runner is to exit with 0, so that the rest of the check runs too."""
        return self.keeps_going and (self.has_failure or self.selected is not None)

    def add(
        self, file: str, names: Sequence[str], case: str, outcome: str, message: str
    ) -> None:
        self.has_failure |= outcome not in ("passed", "skipped")
        test = {
            "runner": self.runner,
            "suite": self.relative(file),
            "groups": list(names[:-1]),
            "name": names[-1] if names else "",
            "case": case,
            "outcome": outcome,
            "message": message[:MAX_MESSAGE_LENGTH],
        }
        self.write(self.descriptor, (self.to_json(test) + "\n").encode())


def read_selection(path: str) -> dict[str, list[str]] | None:
    if not os.path.exists(path):
        return None
    with open(path, encoding="utf-8") as file:
        selection: dict[str, list[str]] = json.load(file)
    return selection


def worse(first: tuple[str, str], second: tuple[str, str]) -> tuple[str, str]:
    """Takes two pairs of an outcome and a message."""
    rank = OUTCOMES_FROM_BEST_TO_WORST.index
    return second if rank(second[0]) > rank(first[0]) else first
