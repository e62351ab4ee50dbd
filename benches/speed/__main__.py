"""Runs the chosen benchmarks, and prints a table of each figure beside its target."""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from . import (
    cluster,
    confinement,
    garbage,
    gates,
    graphs,
    growth,
    projects,
    proof,
    random_graph,
    schedule,
    soak,
)
from .bench import Figure

CASES: dict[str, Callable[[Path], Iterator[Figure]]] = {
    "docker": gates.docker,
    "large": gates.large,
    "python": lambda folder: projects.gates(folder, projects.PYTHON),
    "rust": lambda folder: projects.gates(folder, projects.RUST),
    "graph-2000": lambda folder: graphs.accepted(folder, 2000),
    "graph-10000": lambda folder: graphs.accepted(folder, 10000),
    "graph-random": random_graph.accepted,
    "chain": growth.chain,
    "wide": growth.wide,
    "goals": growth.open_goals,
    "gc": garbage.status_during_gc,
    "plan": graphs.plan,
    "proof": proof.real_suite,
    "confinement": confinement.agent_start,
    "schedule": schedule.second_run,
    "soak": soak.soak,
    "cluster": cluster.cost_per_job,
}
LOCAL = [name for name in CASES if name != "cluster"]


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench")
    parser.add_argument(
        "cases", nargs="*", help=f"of {', '.join(CASES)}; default all but the last"
    )
    parser.add_argument(
        "--keep",
        type=Path,
        help="a folder to keep the large accepted goals in, and to reuse",
    )
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}")
    missed = 0
    print(
        "| Work | gatework | Baseline | Result | Target | |\n|---|---|---|---|---|---|"
    )
    for name in args.cases or LOCAL:
        with tempfile.TemporaryDirectory(prefix="gatework-bench-") as folder:
            kept = args.keep and name.startswith("graph")
            for figure in CASES[name](
                args.keep.resolve() / name if kept else Path(folder)
            ):
                print(figure, flush=True)
                missed += not figure.is_met
    return 1 if missed else 0


sys.exit(main())
