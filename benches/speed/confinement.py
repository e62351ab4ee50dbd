"""What confinement adds to the start of an agent."""

import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from .bench import Figure, expect, pipeline, repository, timed

NODES = 20
TURNS = 7
AGENT = "echo $GATEWORK_OBJECTIVE > $GATEWORK_NODE"


def agent_start(folder: Path) -> Iterator[Figure]:
    """A chain of nodes runs in turn with each isolation, so that no two agents overlap."""
    nodes = {
        f"n{at}": {
            "needs": [f"n{at - 1}"] if at else [],
            "owns": f"n{at}",
            "contract": {"checks": "true"},
        }
        for at in range(NODES)
    }
    seconds: dict[str, list[float]] = {"none": [], "bubblewrap": []}
    with repository(folder) as repo:
        for isolation in seconds:
            agents = {"scripted": {"run": AGENT, "isolation": isolation}}
            repo.commit({f"{isolation}.yaml": pipeline(nodes, AGENT, agents=agents)})
        for turn in range(TURNS):
            for isolation, times in seconds.items():
                words = [
                    "run",
                    f"{isolation}.yaml",
                    "--objective",
                    f"{isolation}{turn}",
                ]
                taken, goal = timed(partial(repo.json, *words))
                expect(goal["tally"]["calls"] == NODES, "every agent to be called")
                times.append(taken)
    bare, confined = (statistics.median(times) for times in seconds.values())
    added = (confined - bare) / NODES * 1e3
    yield Figure("What bubblewrap adds to an agent's start", added, "ms", 50)
