"""Has pytest and unittest report each test to gatework. Python imports this module as it starts.

It imports neither of them itself, so a program that runs no tests is as it would be without it.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

FOLDER = os.path.dirname(__file__)


def find_elsewhere(name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    for finder in sys.meta_path:
        if finder is not RunnerWatcher and hasattr(finder, "find_spec"):
            spec = finder.find_spec(name, path)
            if spec is not None:
                return spec
    return None


def load_hook(name: str) -> Any:
    """The hook is found by its folder, because a test suite may have replaced `sys.path` by now."""
    if name not in sys.modules:
        load_module(name, [FOLDER])
    return sys.modules[name]


def load_module(name: str, path: Sequence[str]) -> None:
    from importlib.machinery import PathFinder

    spec = PathFinder.find_spec(name, path)
    if spec is None or spec.loader is None:
        return
    from importlib.util import module_from_spec

    module = module_from_spec(spec)
    sys.modules[name] = module
    spec.loader.exec_module(module)


class RunnerWatcher:
    """An import hook that amends a test runner's module as soon as that has been loaded."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in ("_pytest.config", "unittest.runner"):
            return None
        spec = find_elsewhere(name, path)
        loader: Any = spec and spec.loader
        if not hasattr(loader, "path"):
            # Such a loader serves other modules too.
            return spec
        execute = loader.exec_module

        def execute_and_amend(module: Any) -> None:
            execute(module)
            load_hook("gatework_results")
            if name == "unittest.runner":
                load_hook("gatework_unittest").amend(module.TextTestRunner)
            elif hasattr(module, "default_plugins"):
                load_hook("gatework_pytest")
                module.default_plugins += ("gatework_pytest",)

        loader.exec_module = execute_and_amend
        return spec


if os.environ.get("GATEWORK_TESTS"):
    sys.meta_path.insert(0, RunnerWatcher)

# This module hides the system's or the project's own of the same name, so it loads that one too.
load_module("sitecustomize", [folder for folder in sys.path if folder != FOLDER])
