"""What a Job costs the daemon. It needs a cluster: run it under scripts/test-kubernetes."""

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

from .bench import Figure, Repo, expect, mebibytes, pipeline, repository, timed
from .gates import AGENT

GATES = 20
AT_ONCE = 50


def cpu_seconds(process: Path) -> float:
    fields = (process / "stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def nodes(count: int, check: str) -> dict[str, object]:
    return {
        f"n{at}": {"owns": f"out/n{at}", "inputs": [], "contract": {"checks": check}}
        for at in range(count)
    }


def by_hand(repo: Repo, template: str) -> None:
    """The Job that gatework made, driven by kubectl: files in, one check, and gone."""
    (repo.folder / "job.json").write_text(template)
    script = """for n in $(seq "$1"); do
        sed "s/NAME/by-hand-$n/" ../job.json | kubectl create -f -
        until pod=$(kubectl get pods -l job-name=by-hand-$n -o name) && [ -n "$pod" ]; do :; done
        kubectl wait --for condition=Ready "$pod"
        git archive HEAD | kubectl exec -i "$pod" -c helper -- tar -x -C /gatework
        kubectl exec "$pod" -c work -- true
        kubectl delete job by-hand-$n --wait=false
    done"""
    # kubectl needs more rights than gatework has.
    namespace = repo.run("kubectl", "config", "view", "-o", "jsonpath={..namespace}")
    admin = 'kubectl() { command kubectl --kubeconfig "$config" -n "$own" "$@"; }'
    start = f"config=$2 own=$3; {admin}; "
    arguments = [str(GATES), os.environ["GATEWORK_TEST_CLUSTER"], namespace.decode()]
    repo.run("sh", "-ec", start + script, "sh", *arguments)


def held(repo: Repo, name: str, count: int) -> None:
    """Returns once so many commands of the goal sleep in their pods."""
    repo.gatework("submit", f"{name}.yaml")
    deadline, waiting = time.monotonic() + 600, set(range(count))
    while waiting:
        expect(time.monotonic() < deadline, f"{count} pods to start")
        time.sleep(2)
        waiting = {
            at
            for at in waiting
            if b"asleep\n" not in repo.gatework("logs", name, f"n{at}")
        }


def clear(repo: Repo, name: str) -> None:
    repo.gatework("cancel", name)
    while repo.run("kubectl", "get", "pods", "-o", "name"):
        time.sleep(1)


def children(process: Path) -> list[Path]:
    lists = [(task / "children").read_text() for task in (process / "task").iterdir()]
    own = [Path("/proc", pid) for pid in " ".join(lists).split()]
    return own + [below for child in own for below in children(child)]


def cost_per_job(folder: Path) -> Iterator[Figure]:
    with repository(folder, "kubernetes") as repo:
        for name in ["KUBECONFIG", "GATEWORK_KUBERNETES_IMAGE"]:
            repo.env[name] = os.environ[name]
        small, sleep = {"memory": "64MiB", "cpus": 0.01}, "echo asleep; sleep 3000"
        in_pod = {"scripted": {"run": sleep, "isolation": "container"}}
        in_turn = nodes(GATES, "true")
        for at in range(1, GATES):
            in_turn[f"n{at}"] = {
                "owns": f"out/n{at}",
                "needs": f"n{at - 1}",
                "inputs": [],
                "contract": {"checks": "true"},
            }
        repo.commit(
            {
                "first.yaml": pipeline(nodes(1, "true"), AGENT),
                "turns.yaml": pipeline(in_turn, AGENT),
                "gates.yaml": pipeline(
                    nodes(AT_ONCE, sleep), AGENT, concurrency=AT_ONCE, sandbox=small
                ),
                "agents.yaml": pipeline(
                    nodes(10, "true"),
                    "",
                    agents=in_pod,
                    concurrency=10,
                    sandbox={"memory": "256MiB"},
                ),
            }
        )
        repo.gatework("run", "first.yaml")
        daemon = repo.daemon()
        before = cpu_seconds(daemon)
        seconds, goal = timed(lambda: repo.json("run", "turns.yaml"))
        expect(goal["tally"]["gates"] == GATES, f"{GATES} gates")
        spent = (cpu_seconds(daemon) - before) / GATES * 1000
        yield Figure("The daemon's CPU time for a node and its Job", spent, "ms", 100)

        memory, files = mebibytes(daemon, "VmRSS"), len(os.listdir(daemon / "fd"))
        held(repo, "gates", AT_ONCE)
        more = (mebibytes(daemon, "VmRSS") - memory) / AT_ONCE
        yield Figure(f"Its memory for each of {AT_ONCE} gates at once", more, "MiB", 2)
        opened = (len(os.listdir(daemon / "fd")) - files) / AT_ONCE
        yield Figure("Its open files for each", opened, "files", 5)
        job = json.loads(repo.run("kubectl", "get", "jobs", "-o", "json"))["items"][0]
        clear(repo, "gates")

        held(repo, "agents", 10)
        helpers = sum(mebibytes(child, "RssAnon") for child in children(daemon)) / 10
        yield Figure("The two local processes of an agent in a pod", helpers, "MiB", 10)
        clear(repo, "agents")

        pod = job["spec"]["template"]["spec"]
        for container in pod["containers"]:
            container.pop("resources")
        template = {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": "NAME"},
            "spec": {
                "template": {
                    "metadata": {"labels": {"gatework.network": "none"}},
                    "spec": pod,
                }
            },
        }
        baseline, _ = timed(lambda: by_hand(repo, json.dumps(template)))
        work = "One gate after another, beside the same Job by kubectl"
        yield Figure(work, seconds / GATES, "s", 1, baseline / GATES)
