"""How the cost grows with the nodes of a goal, and with the number of open goals."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import mean

from . import processor_time
from .bench import Figure, Repo, expect, pipeline, repository
from .graphs import build
from .processor_time import Use

COMMITS = 10


def chain(folder: Path) -> Iterator[Figure]:
    def build_chain(repo: Repo, count: int) -> None:
        build(repo, count, lambda at: [at - 1] if at else [])

    return ten_times_the_nodes(folder, "A chain", build_chain)


def wide(folder: Path) -> Iterator[Figure]:
    def build_wide(repo: Repo, count: int) -> None:
        nodes = {
            f"n{at}": {
                "owns": f"out/n{at}",
                "contract": {"checks": f"test -s out/n{at}"},
            }
            for at in range(count)
        }
        agent = "mkdir -p out; echo $GATEWORK_NODE > out/$GATEWORK_NODE"
        repo.commit({"p.yaml": pipeline(nodes, agent)})

    return ten_times_the_nodes(folder, "A wide graph with no `inputs`", build_wide)


def ten_times_the_nodes(
    folder: Path, shape: str, build_graph: Callable[[Repo, int], None]
) -> Iterator[Figure]:
    def first_run(count: int) -> Use:
        with repository(folder / str(count)) as repo:
            build_graph(repo, count)
            repo.gatework("status")
            use = processor_time.with_daemon(
                repo, lambda: repo.gatework("run", "p.yaml")
            )
            expect(repo.json("status", "p")["tally"]["calls"] == count, "every call")
            return use

    few, many = first_run(100), first_run(1000)
    yield Figure(
        f"{shape}, CPU of 1,000 nodes beside 100", many.total, "s", 12, few.total
    )
    yield Figure("The same, of the daemon alone", many.daemon, "s", 12, few.daemon)


def open_goals(folder: Path) -> Iterator[Figure]:
    with repository(folder) as repo:
        add_goals(repo, range(30))
        few = cost_of_commit(repo)
        add_goals(repo, range(30, 300))
        many = cost_of_commit(repo)
        goals = repo.json("status")["goals"]
        expect([goal["state"] for goal in goals] == ["stale"] * 300, "stale goals")
    yield Figure("A commit with 300 goals open beside 30, in CPU", many, "ms", 2, few)


def add_goals(repo: Repo, numbers: range) -> None:
    """Each goal has a pipeline of its own."""
    files = {}
    for number in numbers:
        node = {"owns": f"g{number}", "contract": {"checks": f"test -s g{number}"}}
        files[f"goals/g{number}.yaml"] = pipeline({"a": node}, f"echo a > g{number}")
    repo.commit(files)
    for file in files:
        repo.gatework("run", file)


def cost_of_commit(repo: Repo) -> float:
    """Returns the daemon's mean time in milliseconds. The first commit makes the goals stale."""
    daemon = repo.daemon()
    uses = []
    for _ in range(COMMITS):
        before = processor_time.at_rest(daemon)
        repo.commit({"NOTES": f"{time.time()}\n"})
        uses.append(processor_time.at_rest(daemon).total - before.total)
    return 1e3 * mean(uses)
