"""Forty trivial nodes, beside the script that a user would write by hand."""

import os
import random
import shutil
from collections.abc import Iterator
from pathlib import Path

from .bench import Figure, Repo, expect, pipeline, repository, timed

NODES = 40
AGENT = "mkdir -p out && echo $GATEWORK_NODE > out/$GATEWORK_NODE"


def fill(repo: Repo, count: int, image: str | None = None) -> None:
    """Files of about 1 kB, a hundred to a folder."""
    words = random.Random(1)
    files = {
        f"src/m{at // 1000}/d{at // 100}/f{at}.txt": words.randbytes(512).hex("\n", 32)
        for at in range(count)
    }
    for name, has_inputs in [("narrow", True), ("whole", False)]:
        nodes = {
            f"n{at}": {
                "owns": f"out/n{at}",
                "contract": {"checks": f"test -s out/n{at}"},
            }
            | ({"inputs": f"src/m{at // 10}/d{at}"} if has_inputs else {})
            for at in range(NODES)
        }
        files[f"{name}.yaml"] = pipeline(
            nodes, AGENT, concurrency=2, sandbox={"image": image}
        )
    repo.commit(files)
    repo.pack()


def cold_run(repo: Repo, name: str, gates: int) -> float:
    repo.gatework("daemon", "stop")
    shutil.rmtree(repo.root / ".git/gatework", ignore_errors=True)
    os.sync()
    seconds, goal = timed(lambda: repo.json("run", f"{name}.yaml"))
    expect(
        (goal["tally"]["calls"], goal["tally"]["gates"]) == (NODES, gates),
        f"{gates} gates, not {goal['tally']}",
    )
    repo.gatework("daemon", "stop")
    return seconds


def by_hand(repo: Repo, *image: str) -> float:
    os.sync()
    script = str(Path(__file__).with_name("by-hand.sh"))
    seconds, _ = timed(
        lambda: repo.run("sh", script, str(repo.folder / "trees"), str(NODES), *image)
    )
    expect(
        not repo.run("git", "diff", "by-hand/all", "gatework/narrow"),
        "the same result from both",
    )
    return seconds


def docker(folder: Path) -> Iterator[Figure]:
    with repository(folder, "docker") as repo:
        image = f"gatework-bench:{os.getpid()}"
        # The agents run in the image too, and need mkdir.
        files = "/bin/sh /bin/mkdir $(ldd /bin/mkdir | grep -o '/[^ ]*')"
        repo.run("sh", "-c", f"tar -ch {files} | docker import - {image}")
        try:
            fill(repo, 5000, image)
            ours = cold_run(repo, "narrow", NODES)
            yield Figure(
                "40 nodes with `inputs`, 5,000 files, Docker",
                ours,
                "s",
                0.6,
                by_hand(repo, image),
            )
        finally:
            repo.run("docker", "rmi", image)


def large(folder: Path) -> Iterator[Figure]:
    with repository(folder) as repo:
        fill(repo, 50000)
        narrow, whole = (
            cold_run(repo, "narrow", NODES),
            cold_run(repo, "whole", 2 * NODES),
        )
        script = by_hand(repo)
        yield Figure("The same on 50,000 files, bubblewrap", narrow, "s", 0.07, script)
        yield Figure("The same with no `inputs`", whole, "s", 1.0, script)
