"""How much processor time gatework takes: its commands, its daemon, and all that they start."""

import os
import resource
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .bench import Repo

QUIET_SECONDS = 0.4
"""The daemon is at rest once it has used next to no time for this long."""
QUIET_USE = 0.002


@dataclass
class Use:
    """All of these are in seconds."""

    daemon: float
    """The daemon's own threads."""
    others: float
    """The commands, and the programs that they and the daemon have started."""

    @property
    def total(self) -> float:
        return self.daemon + self.others


def of_commands(work: Callable[[], object]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    work()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def of_process(process: Path) -> Use:
    """The kernel counts the time of a process exactly, and that of its children in ticks."""
    clock = (~int(process.name) << 3) | 2  # This is what clock_getcpuclockid returns.
    fields = (process / "stat").read_text().rsplit(")", 1)[1].split()
    children = (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")
    return Use(time.clock_gettime(clock), children)


def at_rest(daemon: Path) -> Use:
    """Waits for the daemon to come to rest, and returns all that it has used."""
    use = of_process(daemon)
    while True:
        time.sleep(QUIET_SECONDS)
        earlier, use = use, of_process(daemon)
        if use.total - earlier.total < QUIET_USE:
            return use


def with_daemon(repo: Repo, work: Callable[[], object]) -> Use:
    """This includes what the daemon goes on to do by itself."""
    daemon = repo.daemon()
    before = at_rest(daemon)
    commands = of_commands(work)
    after = at_rest(daemon)
    return Use(after.daemon - before.daemon, after.others - before.others + commands)


def with_new_daemon(repo: Repo, work: Callable[[], object]) -> Use:
    """The work must start the daemon."""
    repo.gatework("daemon", "stop")
    commands = of_commands(work)
    use = at_rest(repo.daemon())
    return Use(use.daemon, use.others + commands)
