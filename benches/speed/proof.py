"""What the proof adds to a gate, on a real suite that takes ten seconds or more."""

import json
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from .bench import Figure, expect, repository, timed

PROJECT = "more-itertools==10.8.0"
CHECK = "/usr/bin/python3 -m unittest"
ROUNDS = 3

# The agent adds a function, and a test of it to the largest file of tests.
AGENT = """cat >> more_itertools/more.py <<END

def count_above_$GATEWORK_OBJECTIVE(iterable, limit):
    count = 0
    for item in iterable:
        if item > limit:
            count += 1
    return count
END
cat >> tests/test_more.py <<END

class CountAboveTests(TestCase):
    def test_basic(self):
        self.assertEqual(mi.more.count_above_$GATEWORK_OBJECTIVE([1, 5, 6], 2), 2)
END"""


def download(folder: Path, root: Path, release: str) -> None:
    pip = [
        sys.executable,
        "-m",
        "pip",
        "download",
        "--quiet",
        "--no-deps",
        "--no-binary",
    ]
    name = release.split("==")[0]
    subprocess.run(
        [*pip, name, "--dest", folder, release], check=True, capture_output=True
    )
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        archive.extractall(folder / "source", filter="data")
    for entry in next((folder / "source").iterdir()).iterdir():
        entry.rename(root / entry.name)


def real_suite(folder: Path) -> Iterator[Figure]:
    with repository(folder) as repo:
        download(folder, repo.root, PROJECT)
        node = {
            "agent": "scripted",
            "task": "Do it.",
            "owns": "**",
            "contract": {"checks": CHECK},
        }
        pipeline = {
            "agents": {"scripted": {"run": AGENT}},
            "nodes": {"work": node},
        }
        repo.commit({"p.yaml": json.dumps(pipeline), ".gitignore": "__pycache__\n"})
        ours, theirs = [], []
        # The first goal measures the base too, which the later ones share.
        for turn in range(ROUNDS + 1):
            theirs.append(timed(lambda: repo.run("sh", "-c", CHECK))[0])
            goal = repo.json("run", "p.yaml", "--objective", str(turn))
            is_whole = (
                goal["nodes"]["work"]["proof"]["caught"] > 0 and not goal["risks"]
            )
            expect(is_whole, "a proof with no rule cut short")
            ours.append(
                (goal["ended"] - goal["started"] - goal["usage"]["millis"]) / 1e3
            )
        expect(median(theirs) >= 10, "a suite that takes ten seconds or more")
        yield Figure(
            "Gate and proof, on a real suite", median(ours[1:]), "s", 3, median(theirs)
        )
