"""`status` while `gc` is at work."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from . import processor_time
from .bench import Figure, Repo, expect, repository, timed
from .graphs import build

NODES = 300
FILES = 20000
PAUSE_SECONDS = 0.02


def status_during_gc(folder: Path) -> Iterator[Figure]:
    with repository(folder) as repo:
        build(repo, NODES, lambda at: [])
        repo.gatework("run", "p.yaml")
        repo.commit({f"more/{at // 100}/{at}": f"{at}\n" * 99 for at in range(FILES)})
        repo.gatework("run", "p.yaml")
        processor_time.at_rest(repo.daemon())
        idle = [status_millis(repo) for _ in range(51)]
        busy = []
        with ThreadPoolExecutor() as threads:
            collecting = threads.submit(timed, lambda: repo.json("gc"))
            while not collecting.done():
                busy.append(status_millis(repo))
            seconds, result = collecting.result()
        expect(result["objects"]["count"] > 0, "objects to be collected")
    yield Figure(
        "`status` during `gc`, beside idle", median(busy), "ms", 1.5, median(idle)
    )
    yield Figure(
        "The slowest of those, beside all of `gc`", max(busy), "ms", 0.1, seconds * 1e3
    )


def status_millis(repo: Repo) -> float:
    time.sleep(PAUSE_SECONDS)
    seconds, said = timed(lambda: repo.gatework("status", "p"))
    expect(b"accepted" in said, "an accepted goal")
    return seconds * 1e3
