"""`gatework gate` on real projects, beside installing and testing them by hand."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from . import proof
from .bench import Figure, Repo, expect, repository, timed

ENGINES = {"bubblewrap": "bubblewrap", "docker": "Docker"}
FIRST_ROUNDS = 3
LATER_ROUNDS = 9
# Each copy of a project has a new home, with no cache. These variables lead it to the user's
# toolchains and registries.
PASSED_ON = re.compile(
    r"(?i:(https?|no)_proxy)|SSL_CERT_.*|PIP_(CERT|INDEX_URL)|CARGO_HTTP_CAINFO|PYENV_ROOT|RUSTUP_HOME"
)


@dataclass
class Project:
    name: str
    download: Callable[[Path, Path], None]
    """Takes a folder for its own use, and the folder that is to hold the project."""
    install: str
    test: str
    source_file: str
    addition: str
    """The code that each round appends to the source file. `NUMBER` stands for the round."""
    tests: int


def download_jinja(folder: Path, root: Path) -> None:
    proof.download(folder, root, "jinja2==3.1.6")


def download_semver(folder: Path, root: Path) -> None:
    script = """cargo new --quiet --lib --vcs none fetcher && cd fetcher
        cargo add --quiet semver@=1.0.26 && cargo vendor --quiet ../crates"""
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True, capture_output=True)
    shutil.copytree(folder / "crates/semver", root, dirs_exist_ok=True)


PYTHON = Project(
    name="Jinja",
    download=download_jinja,
    install="python3 -m venv ~/venv && ~/venv/bin/pip install "
    "--disable-pip-version-check --editable . -r requirements/tests.txt",
    test="~/venv/bin/python -m pytest -q",
    source_file="src/jinja2/utils.py",
    addition="\n\ndef added_NUMBER():\n    return NUMBER\n",
    tests=909,
)
RUST = Project(
    name="semver",
    download=download_semver,
    install="cargo fetch",
    # The contract leaves out debug information, so the baseline is spared that too.
    test="CARGO_PROFILE_DEV_DEBUG=0 cargo test",
    source_file="src/lib.rs",
    addition="\npub fn added_NUMBER() -> u32 {\n    NUMBER\n}\n",
    tests=38,
)


def gates(folder: Path, project: Project) -> Iterator[Figure]:
    source = folder / "project"
    source.mkdir()
    project.download(folder, source)
    first: dict[str, list[float]] = {way: [] for way in ["hand", *ENGINES]}
    later: dict[str, list[float]] = {way: [] for way in first}
    for turn in range(FIRST_ROUNDS):
        with ExitStack() as stack:
            copies = {
                way: copy_of(source, folder / f"{way}-{turn}", way, stack)
                for way in first
            }
            for way, repo in copies.items():
                first[way].append(run_tests(project, repo, way, project.install))
            if turn > 0:
                continue
            for number in range(LATER_ROUNDS):
                for way, repo in copies.items():
                    with (repo.root / project.source_file).open("a") as file:
                        file.write(project.addition.replace("NUMBER", str(number)))
                    later[way].append(run_tests(project, repo, way))

    for engine, shown in ENGINES.items():
        work = f"The first gate of {project.name}, {shown}"
        yield Figure(work, median(first[engine]), "s", 1.3, median(first["hand"]))
        work = f"A later gate of {project.name}, {shown}"
        yield Figure(work, median(later[engine]), "s", 1.1, median(later["hand"]), 0.3)


def copy_of(source: Path, folder: Path, way: str, stack: ExitStack) -> Repo:
    """Commits the project and the files of `init` to a new repository, in which no daemon runs."""
    repo = stack.enter_context(repository(folder, way if way in ENGINES else "auto"))
    repo.env["RUSTUP_HOME"] = str(Path.home() / ".rustup")
    repo.env |= {
        name: os.environ[name] for name in filter(PASSED_ON.fullmatch, os.environ)
    }
    shutil.copytree(source, repo.root, dirs_exist_ok=True)
    repo.commit({})
    repo.gatework("init")
    repo.commit({})
    # Docker would keep the images of the layers.
    stack.callback(repo.gatework, "gc")
    return repo


def run_tests(project: Project, repo: Repo, way: str, install: str = ":") -> float:
    os.sync()
    if way not in ENGINES:
        script = f"{install} && {project.test}"
        return timed(lambda: repo.run("sh", "-c", script))[0]
    seconds, result = timed(lambda: repo.json("gate"))
    passed = sum(check["tests"]["passed"] for check in result["checks"])
    expect(
        (result["sandbox"]["engine"], passed) == (way, project.tests),
        f"{project.tests} tests to pass on {way}, not {passed}",
    )
    return seconds
