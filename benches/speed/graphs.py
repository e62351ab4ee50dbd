"""Large graphs: nothing to do, one input changed, and `plan`."""

import json
import os
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

from .bench import Figure, Repo, expect, mebibytes, pipeline, repository, timed

ROUNDS = 25
CHAIN = 10


def source(at: int) -> str:
    return f"in/{at // 100}/n{at}"


def product(at: int) -> str:
    return f"out/{at // 100}/n{at}"


def chains_of_ten(at: int) -> list[int]:
    return [at - 1] if at % CHAIN else []


def build(repo: Repo, count: int, needs_of: Callable[[int], list[int]]) -> None:
    """Commits one graph for gatework and for ninja. Each node has an input of its own."""
    nodes: dict[str, object] = {}
    edges = ["rule copy", "  command = cp $source $out"]
    for at in range(count):
        earlier = needs_of(at)
        nodes[f"n{at}"] = {
            "needs": [f"n{other}" for other in earlier],
            "inputs": source(at),
            "owns": product(at),
            "contract": {"checks": f"cmp {source(at)} {product(at)}"},
        }
        inputs = " ".join(
            [source(at), *(f"ninja/{product(other)}" for other in earlier)]
        )
        edges += [
            f"build ninja/{product(at)}: copy {inputs}",
            f"  source = {source(at)}",
        ]
    agent = "at=$((${GATEWORK_NODE#n} / 100)); mkdir -p out/$at; cp in/$at/$GATEWORK_NODE out/$at"
    files = {source(at): f"{at}\n" for at in range(count)}
    files |= {
        "p.yaml": pipeline(nodes, agent),
        "build.ninja": "\n".join([*edges, ""]),
        ".gitignore": "/ninja\n.ninja_*\n",
    }
    repo.commit(files)
    repo.pack()


def accepted(folder: Path, count: int) -> Iterator[Figure]:
    with repository(folder) as repo:
        if repo.is_new:
            build(repo, count, chains_of_ten)
        expect(repo.json("run", "p.yaml")["state"] == "accepted", "an accepted goal")
        repo.run("ninja")
        # What the build has left to write and to clear away is no part of it.
        time.sleep(5)
        os.sync()
        ours, plain, theirs = [], [], []
        for _ in range(ROUNDS):
            seconds, said = timed(lambda: repo.gatework("run", "p.yaml"))
            expect(b"Ran 0 agent calls and 0 gates" in said, "nothing to run")
            ours.append(seconds * 1e3)
            plain.append(
                timed(lambda: repo.gatework("run", "p.yaml", "--json"))[0] * 1e3
            )
            seconds, said = timed(lambda: repo.run("ninja"))
            expect(b"no work to do" in said, "nothing for ninja to do")
            theirs.append(seconds * 1e3)
        yield Figure(
            f"`run` of an accepted goal, {count:,} nodes",
            median(ours),
            "ms",
            1.0,
            median(theirs),
        )
        yield Figure("The same with `--json`", median(plain), "ms", 1.0, median(theirs))
        yield changed(repo, "One input changed, until `status` shows it")
        yield changed(repo, "The same with `--json`", "--json")
        yield Figure(
            "The daemon's peak memory over all of that",
            mebibytes(repo.daemon(), "VmHWM"),
            "MiB",
            300,
        )


def changed(repo: Repo, work: str, *flags: str) -> Figure:
    ours, theirs = [], []
    for turn in range(ROUNDS):
        repo.commit({source(turn * 7 * CHAIN): f"{time.time()}\n"})
        seconds, said = timed(lambda: repo.gatework("status", "p", *flags))
        if flags:
            nodes = json.loads(said)["nodes"].values()
            stale = [node for node in nodes if node["state"] == "stale"]
        else:
            stale = re.findall(rb"(?m)^  \S+ n\d+ +stale ", said)
        expect(len(stale) == CHAIN, "one chain to be stale")
        ours.append(seconds * 1e3)
        # The daemon looks again by itself, which mustn't slow the baseline.
        time.sleep(0.4)
        seconds, said = timed(lambda: repo.run("ninja", "-n"))
        expect(f"[{CHAIN}/{CHAIN}]".encode() in said, "one chain to be dirty")
        theirs.append(seconds * 1e3)
        repo.run("git", "reset", "--quiet", "--hard", "HEAD^")
        repo.run("ninja")
        expect(
            repo.json("status", "p")["state"] == "accepted",
            "the goal to be accepted again",
        )
        time.sleep(0.4)
    return Figure(work, median(ours), "ms", 1.0, median(theirs))


def plan(folder: Path) -> Iterator[Figure]:
    shapes = {
        "folders": ["pkg/p{}/**/*.rs", "docs/p{}/*.md"],
        "names, after `**`": ["**/gen_{}_*.rs", "**/*.v{}.json"],
    }
    with repository(folder) as repo:
        repo.commit({"README": ""})
        for shape, patterns in shapes.items():
            times = []
            for count in [1000, 10000]:
                # Each twentieth node collides with the one before.
                owns = [
                    patterns[at // 20 % 2].format(at - (at % 20 == 19))
                    for at in range(count)
                ]
                nodes = {
                    f"n{at}": {"owns": owned, "contract": {"checks": "true"}}
                    for at, owned in enumerate(owns)
                }
                (repo.root / "p.yaml").write_text(pipeline(nodes, "true"))
                expect(
                    len(repo.json("plan", "p.yaml")["serialized"]) == count // 20,
                    "the pairs to be found",
                )
                times.append(
                    median(
                        timed(lambda: repo.gatework("plan", "p.yaml"))[0]
                        for _ in range(5)
                    )
                )
            yield Figure(
                f"`plan`, 10,000 nodes beside 1,000, wildcards by {shape}",
                times[1],
                "s",
                12,
                times[0],
            )
            yield Figure("The same, in all", times[1], "s", 2)
