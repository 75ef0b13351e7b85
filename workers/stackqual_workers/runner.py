"""The process that starts a repository's commands, enforces their limits, and kills them.

Each line of its input is a JSON list of commands. It answers with JSON lists that say how the
commands ended, in order. The answers come all at once, unless a command takes long. When its input
ends, which also happens if the worker dies, it kills whatever is running.

It runs as a script and imports only the standard library. It must stay small, because a child's
peak memory starts from that of its parent. It runs one command at a time, so that every process
below it, even a daemon, is known to belong to that command. In a sandbox, its arguments are the
folders that commands can write.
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

TYPE_CHECKING = False  # Importing typing would add a third to the start-up time.
if TYPE_CHECKING:
    from typing import Any

TICK_SECONDS = 0.1
MIN_FREE_BYTES = 16 << 20
RESERVED_BYTES = 1 << 30
"""The free space that commands may not use, since the database may be on the same disk."""
PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER = 4, 36
CLOCK_REALTIME_COARSE = 5


class Pipes:
    """The two pipes to the worker."""

    def __init__(self) -> None:
        self.commands: list[RunningCommand] = []
        self.answers: list[dict[str, object]] = []
        self._unread = b""

    def read(self) -> None:
        if not (received := os.read(0, 1 << 20)):
            raise EOFError
        *lines, self._unread = (self._unread + received).split(b"\n")
        self.commands += [RunningCommand(request) for line in lines for request in json.loads(line)]

    def flush(self) -> None:
        if self.answers:
            print(json.dumps(self.answers), flush=True)
            self.answers = []


class DiskUsage:
    """Tracks how much one command writes in a sandbox.

    Setting a quota needs privileges, and adding up file sizes is slow. So the sizes are added up
    only once the disks have lost more free space than the limit, whichever process used that space.
    """

    folders: tuple[str, ...] = ()
    one_folder_per_disk: tuple[str, ...] = ()

    def __init__(self, limit: int) -> None:
        self.limit, self.upper_bound = limit, 0
        # File times come from the coarse clock.
        self.since = time.clock_gettime_ns(CLOCK_REALTIME_COARSE)
        self.free = list(map(free_bytes, self.one_folder_per_disk))
        self.floors = [min(RESERVED_BYTES, free // 4) for free in self.free]
        self.nearly_full = False

    def is_over_limit(self, flushed: int = 0) -> bool:
        """Whether the command has written more than its limit.

        ``flushed`` is the kernel's count of the bytes that the command wrote. Unlike free space,
        that count is not offset when another process deletes files.
        """
        before, self.free = self.free, list(map(free_bytes, self.one_folder_per_disk))
        for was, free, floor in zip(before, self.free, self.floors, strict=True):
            self.upper_bound += max(0, was - free)
            self.nearly_full |= free < floor
        if self.folders and max(self.upper_bound, flushed) > self.limit:
            new = (one for one in files(self.folders) if one.st_ctime_ns >= self.since)
            self.upper_bound = sum({(f.st_dev, f.st_ino): f.st_blocks * 512 for f in new}.values())
        return self.upper_bound > self.limit


class RunningCommand:
    """One requested command, with its limits."""

    def __init__(self, request: "dict[str, Any]") -> None:
        self.argv: list[str] = request["argv"]
        self.cwd: str = request["cwd"]
        self.env: dict[str, str] = request["env"]
        self.stdout: str = request["stdout"]
        self.stderr: str = request["stderr"]
        self.output_files = {self.stdout, self.stderr, request["output"] or self.stdout}
        self.timeout: float = request["timeout"]
        self.memory: int | None = request["memory"]
        self.output_limit: int = request["output_limit"]
        self.processes: int = request["processes"]
        self.disk: int = request["disk"]
        self.renamed: list[str] | None = request["renamed"]
        self.peak_memory = 0

    def run(self, pipes: Pipes, wakeup_fd: int) -> dict[str, object]:
        """Runs the command, and returns how it ended.

        In a sandbox the task's scratch folder is renamed for the duration, so that every command
        sees its folder under the same name.
        """
        if not self.renamed:
            return self._run(pipes, wakeup_fd)
        own, shared = self.renamed
        try:
            os.rename(own, shared)
            answer = self._run(pipes, wakeup_fd)
            os.rename(shared, own)
        except OSError:
            sys.exit("a command moved or removed a scratch folder")
        return answer

    def _run(self, pipes: Pipes, wakeup_fd: int) -> dict[str, object]:
        started, exceeded, usage = time.monotonic(), None, DiskUsage(self.disk)
        if is_sandboxed():
            limit_processes(self.processes)
        try:
            pid = self._spawn()
        except OSError as error:
            return {"errno": error.errno}
        next_tick = started + min(TICK_SECONDS, self.timeout)
        while True:
            ready = select.select([0, wakeup_fd], [], [], max(0, next_tick - time.monotonic()))[0]
            if 0 in ready:
                pipes.read()
            if wakeup_fd in ready:
                os.read(wakeup_fd, 4096)
            # The runner adopts orphans, and must reap them or they pile up as zombies.
            while (ended := os.wait4(-1, os.WNOHANG))[0] not in (0, pid):
                pass
            if ended[0]:
                break
            if (now := time.monotonic()) >= next_tick:
                pipes.flush()
                if self.memory:
                    self.peak_memory = max(self.peak_memory, sum(descendants().values()))
                if now - started > self.timeout:
                    exceeded = exceeded or "timeout"
                exceeded = exceeded or self._exceeded_processes() or self._exceeded_limit(usage)
                if exceeded or usage.nearly_full:
                    if is_sandboxed():
                        kill(-1)  # Kill all at once, or the survivors would keep forking.
                    kill(-pid)
                    kill(pid)  # The command may have left its process group.
                # With thousands of processes a check is slow, so check less often.
                next_tick = now + max(TICK_SECONDS, 20 * (time.monotonic() - now))
        seconds = time.monotonic() - started
        exceeded = exceeded or self._exceeded_processes()
        kill(-pid)
        kill_all_descendants()
        self.peak_memory = max(self.peak_memory, ended[2].ru_maxrss * 1024)
        return {
            "exit": os.waitstatus_to_exitcode(ended[1]),
            "seconds": seconds,
            "peak_memory": self.peak_memory,
            "exceeded": exceeded or self._exceeded_limit(usage, ended[2].ru_oublock * 512),
            "disk_full": usage.nearly_full or is_full(os.path.dirname(self.stderr)),
        }

    def _spawn(self) -> int:
        # Without O_NONBLOCK, opening a pipe that an earlier command put there would hang.
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK
        os.chdir(self.cwd)
        # posix_spawnp searches the runner's PATH, not the child's.
        os.putenv("PATH", self.env["PATH"])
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

    def _exceeded_processes(self) -> str | None:
        return "processes" if is_sandboxed() and has_more_tasks(self.processes) else None

    def _exceeded_limit(self, usage: DiskUsage, flushed: int = 0) -> str | None:
        """Names the memory, output or disk limit that the command has exceeded, if any."""
        if self.memory and self.peak_memory > self.memory:
            return "memory"
        for path in self.output_files:
            with suppress(OSError):
                if os.lstat(path).st_size > self.output_limit:
                    return "output_limit"
        return "disk" if usage.is_over_limit(flushed) else None


def limit_processes(limit: int) -> None:
    """Sets a kernel limit on processes, as a backstop between two of the runner's own checks.

    The backstop is far enough above ``limit`` that a check still sees the limit exceeded. The
    kernel counts the threads of each sandbox separately, and exempts root. The backstop cannot be
    raised again, but all the commands in one sandbox have the same limit.
    """
    backstop = limit + max(limit // 4, 1024)
    with suppress(ValueError, OSError):  # This fails if the user's own limit is already lower.
        resource.setrlimit(resource.RLIMIT_NPROC, (backstop, backstop))


def has_more_tasks(limit: int) -> bool:
    """Whether the sandbox has more than ``limit`` processes and threads besides the runner."""
    with open("/proc/loadavg", "rb", buffering=0) as file:
        on_the_machine = int(file.read(128).split()[3].partition(b"/")[2])
    if 0 < on_the_machine <= limit:
        return False
    pids = [name for name in os.listdir("/proc") if name.isdigit() and name != "1"]
    count = len(pids)
    for pid in pids:
        if count > limit:
            break
        with suppress(OSError):  # A folder's link count is two plus the number of its subfolders.
            count += os.stat(f"/proc/{pid}/task").st_nlink - 3
    return count > limit


def free_bytes(folder: str) -> int:
    try:
        disk = os.statvfs(folder)
    except OSError:
        return 0
    return disk.f_bavail * disk.f_frsize


def files(folders: tuple[str, ...]) -> Iterator[os.stat_result]:
    """Yields the status of everything in these folders, and of open files that are deleted."""
    pending = list(folders)
    while pending:
        with suppress(OSError), os.scandir(folder := pending.pop()) as entries:
            for entry in () if os.statvfs(folder).f_flag & os.ST_RDONLY else entries:
                with suppress(OSError):
                    yield entry.stat(follow_symlinks=False)
                    if entry.is_dir(follow_symlinks=False) and entry.path not in folders:
                        pending.append(entry.path)
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            for number in os.listdir(f"/proc/{pid}/fd"):
                if not (status := os.stat(f"/proc/{pid}/fd/{number}")).st_nlink:
                    yield status


def is_full(folder: str) -> bool:
    """Whether the disk is full, or nearly so.

    A tool that found the disk full may have freed a little by removing its half-written file.
    """
    try:
        disk = os.statvfs(folder)
    except OSError:
        return False
    no_room = disk.f_blocks and disk.f_bavail * disk.f_frsize < MIN_FREE_BYTES
    return bool(no_room or (disk.f_files and disk.f_favail < 16))


def processes() -> Iterator[tuple[int, int, int]]:
    """Yields the id, the parent's id and the resident bytes of each process."""
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
            yield int(name), int(fields[1]), int(fields[21]) * os.sysconf("SC_PAGE_SIZE")


def descendants() -> dict[int, int]:
    """Maps the id of each process below the runner to its resident bytes."""
    found, parents = list(processes()), {os.getpid()}
    below: dict[int, int] = {}
    while more := {pid: size for pid, parent, size in found if parent in parents}:
        below |= more
        parents = set(more)
    return below


def is_sandboxed() -> bool:
    """In a sandbox the runner is process 1, and every other process belongs to a command."""
    return os.getpid() == 1


def kill(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, signal.SIGKILL)


def kill_all_descendants() -> None:
    """Kills every process below the runner, and waits until all have exited.

    Killing the command's process group is not enough, because build tools put their children in new
    groups, and daemons start new sessions.
    """
    with suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                for pid in [-1] if is_sandboxed() else descendants():
                    kill(pid)
                time.sleep(0.002)


def serve() -> None:
    """Runs commands until the input ends. SIGCHLD wakes ``select`` through a pipe."""
    wakeup_fd, wakeup_writer = os.pipe()
    os.set_blocking(wakeup_writer, False)
    signal.set_wakeup_fd(wakeup_writer, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    pipes = Pipes()
    while True:
        while pipes.commands:
            answer = pipes.commands.pop(0).run(pipes, wakeup_fd)
            pipes.answers.append(answer)
        pipes.flush()
        pipes.read()


def main() -> None:
    import ctypes

    prctl = ctypes.CDLL(None).prctl
    if is_sandboxed():
        # Otherwise a command could forge the runner's answers, through /proc/1/fd or ptrace.
        if prctl(PR_SET_DUMPABLE, 0, 0, 0, 0):
            sys.exit("the runner cannot protect itself from its commands")
        # Process 1 receives only signals that it handles, so no command can interrupt it.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        DiskUsage.folders = tuple(sys.argv[1:])
        by_disk = {os.stat(path).st_dev: path for path in DiskUsage.folders}
        DiskUsage.one_folder_per_disk = tuple(by_disk.values())
    else:
        prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: sys.exit(1))
    try:
        with suppress(BrokenPipeError, EOFError):
            serve()
    finally:
        kill_all_descendants()
    os._exit(0)  # Skip the interpreter's clean-up, which only takes time.


if __name__ == "__main__":
    main()
