"""Has a scripted agent hand in each of a project's commits, and says what the proof made of it.

It takes the latest commits that change both source and tests, without leaving any out. Each is
the work of one `gatework do` on its parent, under the contract that `gatework init` writes there.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

GATEWORK = os.environ["GATEWORK"]
SOURCE = re.compile(r"\.(py|rs|go|[cm]?[jt]sx?)$")
TEST = re.compile(r"(^|/)(tests?/|test_)|[._](test|spec)\.")
NO_SOURCE = re.compile(r"^(docs?|examples?|benches|benchmarks|fuzz)/|\.d\.ts$")
INLINE_TEST = re.compile(r"(?m)^\+\s*#\[test\]")


class Replay:
    def __init__(self, source: Path, folder: Path, contract: Path | None) -> None:
        self.root = folder / "repo"
        self.patch = folder / "work.patch"
        self.contract = contract
        self.env = {
            **os.environ,
            "GATEWORK_MODEL": "none",
            "XDG_DATA_HOME": str(folder / "data"),
            "XDG_STATE_HOME": str(folder / "state"),
        }
        subprocess.run(["git", "clone", "--quiet", source, self.root], check=True)
        self.git("config", "user.name", "replay")
        self.git("config", "user.email", "replay@localhost")

    def git(self, *arguments: str) -> str:
        done = subprocess.run(
            ["git", *arguments], cwd=self.root, capture_output=True, check=True
        )
        return done.stdout.decode(errors="replace")

    def gatework(self, *arguments: str) -> Any:
        argv = [GATEWORK, *arguments, "--json"]
        done = subprocess.run(
            argv, cwd=self.root, env=self.env, capture_output=True, check=False
        )
        return json.loads(done.stdout)

    def commits(self, tip: str) -> Iterator[str]:
        """Follows first parents, so that a merge counts as one change."""
        for commit in self.git(
            "rev-list", "--first-parent", "--min-parents=1", tip
        ).split():
            paths = self.git("diff", "--name-only", f"{commit}^", commit).splitlines()
            sources = [
                path
                for path in paths
                if SOURCE.search(path) and not NO_SOURCE.search(path)
            ]
            has_code = any(not TEST.search(path) for path in sources)
            has_tests = any(TEST.search(path) for path in paths)
            rust = self.git("diff", f"{commit}^", commit, "--", "*.rs")
            if has_code and (has_tests or INLINE_TEST.search(rust)):
                yield commit

    def start_from_parent(self, commit: str) -> None:
        self.git(
            "checkout", "--quiet", "--force", "-B", f"before-{commit}", f"{commit}^"
        )
        self.git("clean", "--quiet", "--force", "-d")
        self.git("diff", "--binary", f"--output={self.patch}", f"{commit}^", commit)
        written = self.gatework("init")["written"]
        if self.contract:
            shutil.copy(self.contract, self.root / written[0])
        patch = str(self.patch)
        agents = {
            "scripted": {"run": ["git", "apply", patch], "access": {"read": patch}}
        }
        with (self.root / "gatework.yaml").open("a") as defaults:
            defaults.write(f"  attempts: 1\nagents: {json.dumps(agents)}\n")
        self.git("add", "--force", *written)
        self.git("commit", "--quiet", "--message", "Add gatework")

    def replay(self, commit: str) -> tuple[str, str]:
        """Returns the kind of outcome, and what gatework said."""
        self.start_from_parent(commit)
        goal = self.gatework(
            "do", f"Replay {commit}.", "--agent", "scripted", "--id", commit[:10]
        )
        node = goal.get("nodes", {}).get("work", {})
        proof = node.get("proof") or {}
        misses = proof.get("misses", [])
        if goal.get("state") == "accepted":
            kind = "accepted" if proof else "accepted on its exit code"
        elif "waits for approval" in (node.get("reason") or ""):
            kind = "paused for an approval path"
        elif "unweakened" in misses:
            kind = "paused for an old test that fails"
        elif misses:
            kind = "paused as unproven"
        else:
            kind = goal.get("state", "error")
        figures = ""
        if proof:
            figures = f"{proof['kept']} kept, {len(proof['turned_green'])} green, "
            figures += f"{proof['caught']} of {proof['wrong_versions']} caught"
        words = [figures, goal.get("reason"), *node.get("risks", [])]
        return kind, "; ".join(filter(None, words))


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/replay", description=__doc__)
    parser.add_argument(
        "repository", type=Path, help="a git repository, which is only read"
    )
    parser.add_argument("count", type=int, help="how many commits to replay")
    parser.add_argument("--tip", default="HEAD", help="the commit to go back from")
    parser.add_argument(
        "--contract", type=Path, help="use this in place of the one from `init`"
    )
    parser.add_argument("--keep", type=Path, help="a new folder to leave the goals in")
    args = parser.parse_args()
    kinds: Counter[str] = Counter()
    with tempfile.TemporaryDirectory(prefix="gatework-replay-") as temporary:
        folder = (args.keep or Path(temporary)).resolve()
        replay = Replay(args.repository, folder, args.contract)
        try:
            commits = [
                commit for commit, _ in zip(replay.commits(args.tip), range(args.count))
            ]
            for commit in reversed(commits):
                began = time.monotonic()
                kind, words = replay.replay(commit)
                kinds[kind] += 1
                print(
                    f"{commit[:10]} {time.monotonic() - began:4.0f} s  {kind}: {words}",
                    flush=True,
                )
        finally:
            replay.gatework("daemon", "stop")
    for kind, count in kinds.most_common():
        print(f"{count:3} {kind}")


main()
