"""A throwaway repository with a daemon of its own, and how figures are taken."""

import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

GATEWORK = os.environ["GATEWORK"]
T = TypeVar("T")


@dataclass
class Figure:
    work: str
    value: float
    unit: str
    target: float
    """The most that the ratio may be or, with no baseline, the value."""
    baseline: float | None = None
    allowance: float = 0
    """The value may be this much more than the target gives."""

    @property
    def is_met(self) -> bool:
        return self.value - self.allowance <= self.target * (
            1 if self.baseline is None else self.baseline
        )

    def __str__(self) -> str:
        cells = ["", "", f"{self.target:g} {self.unit}"]
        if self.baseline is not None:
            cells = [
                f"{self.baseline:.3g} {self.unit}",
                f"{self.value / self.baseline:.2f}×",
                f"{self.target:g}×",
            ]
        if self.allowance:
            cells[2] += f", plus {self.allowance:g} {self.unit}"
        verdict = "met" if self.is_met else "MISSED"
        return f"| {self.work} | {self.value:.3g} {self.unit} | {' | '.join(cells)} | {verdict} |"


class Repo:
    def __init__(self, folder: Path, engine: str) -> None:
        self.folder, self.root = folder, folder / "repo"
        self.is_new = not self.root.exists()
        self.env = {
            name: value
            for name, value in os.environ.items()
            if name == "PATH" or name.startswith("DOCKER_")
        }
        self.env |= {
            "HOME": str(folder / "home"),
            "GATEWORK_ENGINE": engine,
            "GATEWORK_MODEL": "none",
        }
        (folder / "home").mkdir(parents=True, exist_ok=True)
        (folder / "home/.gitconfig").write_text(
            "[user]\nname = bench\nemail = bench@localhost\n[gc]\nauto = 0\n"
        )
        # Only a pipeline's own `concurrency` is to limit its agents.
        settings = folder / "home/.config/gatework/config.yaml"
        settings.parent.mkdir(parents=True, exist_ok=True)
        settings.write_text("limits: {agents: 10000}\n")
        self.root.mkdir(exist_ok=True)
        self.run("git", "init", "--quiet", "--initial-branch=main")

    def run(self, *argv: str) -> bytes:
        done = subprocess.run(
            argv,
            cwd=self.root,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
        if done.returncode != 0:
            raise RuntimeError(
                f"{argv} exited with {done.returncode}: {(done.stdout + done.stderr)[-2000:]!r}"
            )
        return done.stdout

    def gatework(self, *args: str) -> bytes:
        return self.run(GATEWORK, *args)

    def json(self, *args: str) -> Any:
        return json.loads(self.gatework(*args, "--json"))

    def commit(self, files: Mapping[str, str]) -> None:
        for path, text in files.items():
            (self.root / path).parent.mkdir(parents=True, exist_ok=True)
            (self.root / path).write_text(text)
        self.run("git", "add", "--all")
        self.run("git", "commit", "--quiet", "--message", "Change")

    def pack(self) -> None:
        """Makes it as a clone is: packed objects, and an index that is sure of every file."""
        self.run("git", "repack", "-adq")
        time.sleep(1)
        self.run("git", "update-index", "--refresh", "--force-write-index")

    def daemon(self) -> Path:
        return Path(f"/proc/{self.json('daemon', 'status')['pid']}")


@contextmanager
def repository(folder: Path, engine: str = "bubblewrap") -> Iterator[Repo]:
    repo = Repo(folder, engine)
    try:
        yield repo
    finally:
        repo.gatework("daemon", "stop")


def pipeline(nodes: Mapping[str, object], agent: str, **more: object) -> str:
    top = {
        "agents": {"scripted": {"run": agent}},
        "defaults": {"agent": "scripted", "task": "Do it."},
        **more,
    }
    lines = [f"{key}: {json.dumps(value)}" for key, value in top.items()]
    return "\n".join(
        [
            *lines,
            "nodes:",
            *(f"  {name}: {json.dumps(node)}" for name, node in nodes.items()),
            "",
        ]
    )


def timed(work: Callable[[], T]) -> tuple[float, T]:
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def mebibytes(process: Path, field: str) -> float:
    return int((process / "status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def expect(is_true: bool, what: str) -> None:
    """A figure counts only if the work was really done."""
    if not is_true:
        raise RuntimeError(f"expected {what}")
