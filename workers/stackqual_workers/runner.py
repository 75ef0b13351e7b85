"""The process that starts a repository's commands, holds them to their limits, and ends them.

Each line of its input is a JSON list of commands. It answers with lists of how they ended, in
order: all at once, unless one takes long. At the end of its input, which also comes when the worker
dies, it kills whatever is running.

It runs as a script and imports only the standard library. It stays small because a child's peak
memory starts from its parent's. It runs one command at a time, so that every process below it,
a daemon too, is known to be that command's. In a sandbox, its arguments are the folders that
commands can write.
"""

import json
import os
import resource
import select
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

TYPE_CHECKING = False  # Importing typing would add a third to the time to start.
if TYPE_CHECKING:
    from typing import Any

TICK = 0.1
LEAST_ROOM = 16 << 20
RESERVE = 1 << 30
"""The room on a disk that is kept from commands, since the database may be on it too."""
PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER = 4, 36
CLOCK_REALTIME_COARSE = 5


class Line:
    """The two pipes to the worker."""

    def __init__(self) -> None:
        self.commands: list[Command] = []
        self.answers: list[dict[str, object]] = []
        self._unread = b""

    def read(self) -> None:
        if not (received := os.read(0, 1 << 20)):
            raise EOFError
        *requests, self._unread = (self._unread + received).split(b"\n")
        self.commands += [Command(asked) for request in requests for asked in json.loads(request)]

    def flush(self) -> None:
        if self.answers:
            print(json.dumps(self.answers), flush=True)
            self.answers = []


class Disks:
    """What one command writes in a sandbox.

    No quota can be set without privileges, and adding up files is slow. So they are added up only
    once the disks have lost enough free space, to this command or to any other, for it to matter.
    """

    folders: tuple[str, ...] = ()
    one_on_each: tuple[str, ...] = ()

    def __init__(self, limit: int) -> None:
        self.limit, self.at_most = limit, 0
        self.since = time.clock_gettime_ns(CLOCK_REALTIME_COARSE)  # The clock of files' times.
        self.free = list(map(free_bytes, self.one_on_each))
        self.floors = [min(RESERVE, free // 4) for free in self.free]
        self.nearly_full = False

    def over(self, flushed: int = 0) -> bool:
        """``flushed`` is the kernel's count of its writes, which no other's deleting can hide."""
        before, self.free = self.free, list(map(free_bytes, self.one_on_each))
        for was, free, floor in zip(before, self.free, self.floors, strict=True):
            self.at_most += max(0, was - free)
            self.nearly_full |= free < floor
        if self.folders and max(self.at_most, flushed) > self.limit:
            new = (one for one in files(self.folders) if one.st_ctime_ns >= self.since)
            self.at_most = sum({(f.st_dev, f.st_ino): f.st_blocks * 512 for f in new}.values())
        return self.at_most > self.limit


class Command:
    def __init__(self, asked: "dict[str, Any]") -> None:
        self.argv: list[str] = asked["argv"]
        self.cwd: str = asked["cwd"]
        self.env: dict[str, str] = asked["env"]
        self.stdout: str = asked["stdout"]
        self.stderr: str = asked["stderr"]
        self.written = {self.stdout, self.stderr, asked["output"] or self.stdout}
        self.timeout: float = asked["timeout"]
        self.memory: int | None = asked["memory"]
        self.output_limit: int = asked["output_limit"]
        self.processes: int = asked["processes"]
        self.disk: int = asked["disk"]
        self.renamed: list[str] | None = asked["renamed"]
        self.peak_memory = 0

    def run(self, line: Line, woken: int) -> dict[str, object]:
        """Each task has its own folder, and every command sees that folder under one name."""
        if not self.renamed:
            return self._run(line, woken)
        own, shared = self.renamed
        try:
            os.rename(own, shared)
            answer = self._run(line, woken)
            os.rename(shared, own)
        except OSError:
            sys.exit("a command moved or removed a scratch folder")
        return answer

    def _run(self, line: Line, woken: int) -> dict[str, object]:
        started, exceeded, disks = time.monotonic(), None, Disks(self.disk)
        if is_sandboxed():
            limit_processes(self.processes)
        try:
            pid = self._spawn()
        except OSError as error:
            return {"errno": error.errno}
        next_tick = started + min(TICK, self.timeout)
        while True:
            ready = select.select([0, woken], [], [], max(0, next_tick - time.monotonic()))[0]
            if 0 in ready:
                line.read()
            if woken in ready:
                os.read(woken, 4096)
            # Orphans come to us, and must not pile up as zombies.
            while (ended := os.wait4(-1, os.WNOHANG))[0] not in (0, pid):
                pass
            if ended[0]:
                break
            if (now := time.monotonic()) >= next_tick:
                line.flush()
                if self.memory:
                    self.peak_memory = max(self.peak_memory, sum(descendants().values()))
                if now - started > self.timeout:
                    exceeded = exceeded or "timeout"
                exceeded = exceeded or self._crowded() or self._over(disks)
                if exceeded or disks.nearly_full:
                    if is_sandboxed():
                        kill(-1)  # At one stroke, or the rest would go on multiplying.
                    kill(-pid)
                    kill(pid)  # It may have left its group.
                # Among thousands of processes, looking must not cost more than the command.
                next_tick = now + max(TICK, 20 * (time.monotonic() - now))
        seconds = time.monotonic() - started
        exceeded = exceeded or self._crowded()
        kill(-pid)
        end_everything()
        self.peak_memory = max(self.peak_memory, ended[2].ru_maxrss * 1024)
        return {
            "exit": os.waitstatus_to_exitcode(ended[1]),
            "seconds": seconds,
            "peak_memory": self.peak_memory,
            "exceeded": exceeded or self._over(disks, ended[2].ru_oublock * 512),
            "disk_full": disks.nearly_full or is_full(os.path.dirname(self.stderr)),
        }

    def _spawn(self) -> int:
        # Opening a pipe that an earlier command has put there would wait for ever.
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK
        os.chdir(self.cwd)
        os.putenv("PATH", self.env["PATH"])  # posix_spawnp searches ours, not the child's
        return os.posix_spawnp(
            self.argv[0],
            self.argv,
            self.env,
            file_actions=[
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                (os.POSIX_SPAWN_OPEN, 1, self.stdout, flags, 0o644),
                (os.POSIX_SPAWN_OPEN, 2, self.stderr, flags, 0o644),
            ],
            setpgroup=0,  # Portable builds of Python, such as conda's, lack setsid here.
            # Ignored signals are inherited: Python ignores two, and a shell's `&` two more.
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT),
        )

    def _crowded(self) -> str | None:
        return "processes" if is_sandboxed() and has_more_tasks(self.processes) else None

    def _over(self, disks: Disks, flushed: int = 0) -> str | None:
        if self.memory and self.peak_memory > self.memory:
            return "memory"
        for path in self.written:
            with suppress(OSError):
                if os.lstat(path).st_size > self.output_limit:
                    return "output_limit"
        return "disk" if disks.over(flushed) else None


def limit_processes(most: int) -> None:
    """A backstop between two looks, set so far above the limit that a look sees it passed.

    The kernel counts each sandbox's threads apart, and exempts root. It cannot be raised again,
    but all the commands of one sandbox have the same limit.
    """
    backstop = most + max(most // 4, 1024)
    with suppress(ValueError, OSError):  # The user's own limit is lower still.
        resource.setrlimit(resource.RLIMIT_NPROC, (backstop, backstop))


def has_more_tasks(most: int) -> bool:
    """Whether the sandbox has more processes and threads than this, besides the runner."""
    with open("/proc/loadavg", "rb", buffering=0) as file:
        on_the_machine = int(file.read(128).split()[3].partition(b"/")[2])
    if 0 < on_the_machine <= most:
        return False
    pids = [name for name in os.listdir("/proc") if name.isdigit() and name != "1"]
    count = len(pids)
    for pid in pids:
        if count > most:
            break
        with suppress(OSError):  # A folder has two links, and one for each folder in it.
            count += os.stat(f"/proc/{pid}/task").st_nlink - 3
    return count > most


def free_bytes(folder: str) -> int:
    try:
        disk = os.statvfs(folder)
    except OSError:
        return 0
    return disk.f_bavail * disk.f_frsize


def files(folders: tuple[str, ...]) -> Iterator[os.stat_result]:
    """All that is in these folders, and each deleted file that a process holds open."""
    ahead = list(folders)
    while ahead:
        with suppress(OSError), os.scandir(folder := ahead.pop()) as entries:
            for entry in () if os.statvfs(folder).f_flag & os.ST_RDONLY else entries:
                with suppress(OSError):
                    yield entry.stat(follow_symlinks=False)
                    if entry.is_dir(follow_symlinks=False) and entry.path not in folders:
                        ahead.append(entry.path)
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            for number in os.listdir(f"/proc/{pid}/fd"):
                if not (held := os.stat(f"/proc/{pid}/fd/{number}")).st_nlink:
                    yield held


def is_full(folder: str) -> bool:
    """Or so nearly that a tool which has removed its half-written file may have found it so."""
    try:
        disk = os.statvfs(folder)
    except OSError:
        return False
    no_room = disk.f_blocks and disk.f_bavail * disk.f_frsize < LEAST_ROOM
    return bool(no_room or (disk.f_files and disk.f_favail < 16))


def processes() -> Iterator[tuple[int, int, int]]:
    """Each process with its parent and its resident bytes."""
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
            yield int(name), int(fields[1]), int(fields[21]) * os.sysconf("SC_PAGE_SIZE")


def descendants() -> dict[int, int]:
    """With their resident bytes."""
    found, parents = list(processes()), {os.getpid()}
    below: dict[int, int] = {}
    while more := {pid: size for pid, parent, size in found if parent in parents}:
        below |= more
        parents = set(more)
    return below


def is_sandboxed() -> bool:
    """The runner is a sandbox's first process, so every other one is a command's."""
    return os.getpid() == 1


def kill(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, signal.SIGKILL)


def end_everything() -> None:
    """Build tools put their children in process groups of their own, and daemons in sessions."""
    with suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                for pid in [-1] if is_sandboxed() else descendants():
                    kill(pid)
                time.sleep(0.002)


def serve() -> None:
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    line = Line()
    while True:
        while line.commands:
            answer = line.commands.pop(0).run(line, woken)
            line.answers.append(answer)
        line.flush()
        line.read()


def main() -> None:
    import ctypes

    prctl = ctypes.CDLL(None).prctl
    if is_sandboxed():
        # Otherwise a command could write our answers, through /proc/1/fd or ptrace.
        if prctl(PR_SET_DUMPABLE, 0, 0, 0, 0):
            sys.exit("the runner cannot close itself to its commands")
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Process 1 gets only signals that it handles.
        Disks.folders = tuple(sys.argv[1:])
        Disks.one_on_each = tuple({os.stat(path).st_dev: path for path in Disks.folders}.values())
    else:
        prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: sys.exit(1))
    try:
        with suppress(BrokenPipeError, EOFError):
            serve()
    finally:
        end_everything()
    os._exit(0)  # Nothing is worth the interpreter's tidying up.


if __name__ == "__main__":
    main()
