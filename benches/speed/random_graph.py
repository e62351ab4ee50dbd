"""`run` of an accepted random graph: with nothing changed, on a new daemon, and after a commit."""

import os
import random
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import mean, median

from . import processor_time
from .bench import Figure, Repo, expect, repository, timed
from .graphs import ROUNDS, build

NODES = 2000
SLOW_ROUNDS = 7


def accepted(folder: Path) -> Iterator[Figure]:
    with repository(folder) as repo:
        if repo.is_new:
            chance = random.Random(1)
            build(repo, NODES, lambda at: chance.sample(range(at), min(at, 2)))
        expect(repo.json("run", "p.yaml")["state"] == "accepted", "an accepted goal")
        repo.run("ninja")
        processor_time.at_rest(repo.daemon())
        os.sync()
        yield beside_ninja(repo, f"`run` of an accepted random graph, {NODES:,} nodes")
        check_out_anew(repo)
        yield beside_ninja(repo, "The same just after a clone")
        yield from on_new_daemon(repo)
        yield after_commit(repo)


def run_nothing(repo: Repo) -> None:
    said = repo.gatework("run", "p.yaml")
    expect(b"Ran 0 agent calls and 0 gates" in said, "nothing to run")


def ninja_nothing(repo: Repo) -> None:
    expect(b"no work to do" in repo.run("ninja"), "nothing for ninja to do")


def ninja_millis(repo: Repo) -> float:
    return 1e3 * median(
        processor_time.of_commands(lambda: ninja_nothing(repo)) for _ in range(ROUNDS)
    )


def beside_ninja(repo: Repo, work: str) -> Figure:
    ours, theirs = [], []
    for _ in range(ROUNDS):
        ours.append(timed(lambda: run_nothing(repo))[0] * 1e3)
        theirs.append(timed(lambda: ninja_nothing(repo))[0] * 1e3)
    return Figure(work, median(ours), "ms", 0.6, median(theirs))


def check_out_anew(repo: Repo) -> None:
    """A clone's index is no newer than its files, so git reads them all until it is refreshed."""
    began = time.time()
    repo.run("sh", "-c", "git ls-files -z | xargs -0 rm; git reset --quiet --hard")
    os.utime(repo.root / ".git/index", (began, began))
    repo.run("ninja")


def on_new_daemon(repo: Repo) -> Iterator[Figure]:
    def status_and_run() -> None:
        repo.gatework("status", "p")
        run_nothing(repo)

    alone, after_status = [], []
    for _ in range(SLOW_ROUNDS):
        alone.append(processor_time.with_new_daemon(repo, lambda: run_nothing(repo)))
        after_status.append(processor_time.with_new_daemon(repo, status_and_run))
    millis = 1e3 * median(use.total for use in alone)
    yield Figure(
        "The same on a new daemon, in CPU, beside `status` and then `run`",
        millis,
        "ms",
        1,
        1e3 * median(use.total for use in after_status),
    )
    yield Figure("The same beside ninja", millis, "ms", 10, ninja_millis(repo))


def after_commit(repo: Repo) -> Figure:
    """The user's own git commands don't count, but the daemon's look at their commit does."""
    uses = []
    for _ in range(SLOW_ROUNDS):
        daemon = repo.daemon()
        before = processor_time.at_rest(daemon)
        repo.commit({"NOTES": f"{time.time()}\n"})
        command = processor_time.of_commands(lambda: run_nothing(repo))
        uses.append(processor_time.at_rest(daemon).total - before.total + command)
        count = repo.run(
            "git", "rev-list", "--left-right", "--count", "main...gatework/p"
        )
        expect(count.split() == [b"0", b"%d" % NODES], "the branch on the new commit")
    work = "The same after a commit that no view holds, in CPU"
    return Figure(work, 1e3 * mean(uses), "ms", 10, ninja_millis(repo))
