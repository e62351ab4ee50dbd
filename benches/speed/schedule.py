"""How near to the best possible a second run is scheduled."""

import random
from collections.abc import Iterator
from pathlib import Path

from .bench import Figure, expect, pipeline, repository, timed

NODES = 200
SLOTS = 16


def second_run(folder: Path) -> Iterator[Figure]:
    dice = random.Random(7)
    seconds = [round(dice.uniform(1, 5), 2) for _ in range(NODES)]
    # Nodes of one file take turns. The last of the file make a long chain, which the file's order would start too late.
    files = [0 if at >= NODES - 10 else dice.randrange(1, 80) for at in range(NODES)]
    names = [
        f"n{at}-f{file}-{time}" for at, (file, time) in enumerate(zip(files, seconds))
    ]
    nodes = {
        name: {
            "owns": f"f{file}",
            "inputs": [],
            "contract": {"checks": f"test -s f{file}"},
        }
        for name, file in zip(names, files)
    }
    agent = 'rest=${GATEWORK_NODE#*-}; sleep ${rest#*-}; echo "$GATEWORK_OBJECTIVE $GATEWORK_NODE" >> ${rest%-*}'
    longest = max(
        sum(time for time, own in zip(seconds, files) if own == file)
        for file in set(files)
    )
    with repository(folder) as repo:
        repo.commit({"p.yaml": pipeline(nodes, agent, concurrency=SLOTS)})
        repo.json("run", "p.yaml", "--objective", "first")
        second, goal = timed(
            lambda: repo.json("run", "p.yaml", "--objective", "second")
        )
        expect(goal["tally"]["calls"] == NODES, "every agent to be called")
        yield Figure(
            "200 nodes with conflicts, 16 at once, second run",
            second,
            "s",
            1.1,
            max(longest, sum(seconds) / SLOTS),
        )
