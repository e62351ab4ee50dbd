"""A thousand goals through one daemon, each run and landed, and every tenth on Docker."""

import json
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from .bench import Figure, Repo, expect, mebibytes, pipeline, repository, timed

GOALS = 1000
EARLY = 100
NODE = {"owns": "count", "contract": {"checks": "test -s count"}}
FILES = {"p.yaml": pipeline({"n": NODE}, "echo $GATEWORK_OBJECTIVE > count")}


def ticks(process: Path) -> int:
    return sum(
        int(field)
        for field in (process / "stat").read_text().rpartition(")")[2].split()[11:13]
    )


def status_times(folder: Path, old: Repo, goal: str) -> Iterator[Figure]:
    """In turns with a daemon that has had few goals, since the machine's own speed drifts."""
    with repository(folder) as young:
        young.commit(FILES)
        its_goal = [run_and_land(young, number) for number in range(1, EARLY + 1)][-1]
        for name, ours, theirs in [
            ("status", [], []),
            ("status GOAL", [goal], [its_goal]),
        ]:
            late, early = [], []
            for _ in range(201):
                late.append(timed(partial(old.gatework, "status", *ours))[0] * 1e3)
                early.append(timed(partial(young.gatework, "status", *theirs))[0] * 1e3)
            work = f"Soak, goal 1,000 beside goal 100: `{name}`"
            yield Figure(work, median(late), "ms", 1.2, median(early))


def run_and_land(repo: Repo, number: int) -> str:
    repo.env["GATEWORK_ENGINE"] = "bubblewrap" if number % 10 else "docker"
    goal: str = repo.json("run", "p.yaml", "--objective", str(number))["id"]
    repo.gatework("land", goal)
    return goal


def readings(repo: Repo) -> dict[str, float]:
    """With every goal so far on record, but for the disk."""
    daemon = repo.daemon()
    figures = {"memory|MiB": mebibytes(daemon, "VmRSS")}
    figures["open files|files"] = len(list((daemon / "fd").iterdir()))
    repo.gatework("gc", "--older-than", "0s")
    kibibytes = repo.run(
        "du", "-sk", "--exclude=daemon.log*", ".git/gatework", str(repo.folder / "home")
    ).split()[::2]
    figures["disk after `gc`|KiB"] = sum(map(int, kibibytes))
    return figures


def soak(folder: Path) -> Iterator[Figure]:
    with repository(folder) as repo:
        repo.commit(FILES)
        taken, daemon = [], None
        for number in range(1, GOALS + 1):
            goal = run_and_land(repo, number)
            daemon = daemon or repo.daemon()
            if number == GOALS:
                yield from status_times(folder / "young", repo, goal)
            if number in (EARLY, GOALS):
                taken.append(readings(repo))
        expect(daemon is not None and daemon == repo.daemon(), "one daemon throughout")
        for key, early in taken[0].items():
            name, unit = key.split("|")
            yield Figure(
                f"Soak, goal 1,000 beside goal 100: {name}",
                taken[1][key],
                unit,
                1.2,
                early,
            )
        label = json.loads((repo.root / ".git/gatework/daemon.json").read_text())["id"]
        left = repo.run(
            "docker",
            "ps",
            "--all",
            "--quiet",
            "--filter",
            f"label=gatework.daemon={label}",
        ).split()
        yield Figure("Soak: containers left", len(left), "containers", 0)

        # With an open goal, so that it has files to watch.
        repo.json("run", "p.yaml", "--objective", "last")
        time.sleep(2)
        process = repo.daemon()
        before = ticks(process)
        time.sleep(30)
        yield Figure(
            "The idle daemon's memory, after the soak",
            mebibytes(process, "VmRSS"),
            "MiB",
            40,
        )
        yield Figure(
            "Its CPU time in 30 s, to the kernel's tick of 10 ms",
            (ticks(process) - before) * 10,
            "ms",
            10,
        )
