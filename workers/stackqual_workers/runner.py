"""The process that starts a repository's commands, holds them to their limits, and ends them.

It reads one JSON request per line and answers each when its command has ended. At the end of its
input, which also comes when the worker dies, it kills all that it started.

It runs as a script and imports only the standard library. It stays small because a child's peak
memory starts from its parent's, and single-threaded so that it can change directory to spawn.
"""

import json
import os
import select
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

TICK = 0.1
PR_SET_CHILD_SUBREAPER = 36


class Child:
    def __init__(self, request: str) -> None:
        asked = json.loads(request)
        self.id: int = asked["id"]
        self.argv: list[str] = asked["argv"]
        self.cwd: str = asked["cwd"]
        self.env: dict[str, str] = asked["env"]
        self.stdout: str = asked["stdout"]
        self.stderr: str = asked["stderr"]
        self.written: list[str] = [self.stdout, self.stderr, *filter(None, [asked["output"]])]
        self.timeout: float = asked["timeout"]
        self.memory: int | None = asked["memory"]
        self.output_limit: int = asked["output_limit"]
        self.started = time.monotonic()
        self.exceeded: str | None = None
        self.peak_memory = 0

    def spawn(self) -> int:
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW
        os.chdir(self.cwd)
        os.environ["PATH"] = self.env["PATH"]  # posix_spawnp searches ours, not the child's
        return os.posix_spawnp(
            self.argv[0],
            self.argv,
            self.env,
            file_actions=[
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                (os.POSIX_SPAWN_OPEN, 1, self.stdout, flags, 0o644),
                (os.POSIX_SPAWN_OPEN, 2, self.stderr, flags, 0o644),
            ],
            setsid=True,
            # Ignored signals are inherited: Python ignores two, and a shell's `&` two more.
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT),
        )

    def over_limit(self) -> str | None:
        if self.memory and self.peak_memory > self.memory:
            return "memory"
        for path in self.written:
            with suppress(OSError):
                if os.lstat(path).st_size > self.output_limit:
                    return "output_limit"
        return None


def processes() -> Iterator[tuple[int, int, int, int]]:
    """Each process with its parent, its session and its resident bytes, where there is a /proc."""
    for name in os.listdir("/proc") if os.path.isdir("/proc") else ():
        if name.isdigit():
            with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
                fields = file.read().rpartition(b")")[2].split()
                resident = int(fields[21]) * os.sysconf("SC_PAGE_SIZE")
                yield int(name), int(fields[1]), int(fields[3]), resident


def kill(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, signal.SIGKILL)


def kill_all_of(leader: int) -> None:
    """Build tools put their children in process groups of their own, and daemons in sessions."""
    found = list(processes())
    doomed = {pid for pid, _, session, _ in found if session == leader}
    while more := {pid for pid, parent, _, _ in found if parent in doomed} - doomed:
        doomed |= more
    for pid in (-leader, *doomed):
        kill(pid)


def answer(child: Child, **ending: object) -> None:
    print(json.dumps({"id": child.id, **ending}), flush=True)


def start(request: str, children: dict[int, Child]) -> None:
    child = Child(request)
    try:
        children[child.spawn()] = child
    except OSError as error:
        answer(child, errno=error.errno)


def reap(children: dict[int, Child]) -> None:
    with suppress(ChildProcessError):
        while (ended := os.wait4(-1, os.WNOHANG))[0]:
            pid, status, usage = ended
            if child := children.pop(pid, None):
                kill(-pid)
                unit = 1 if sys.platform == "darwin" else 1024
                child.peak_memory = max(child.peak_memory, usage.ru_maxrss * unit)
                answer(
                    child,
                    exit=os.waitstatus_to_exitcode(status),
                    seconds=time.monotonic() - child.started,
                    peak_memory=child.peak_memory,
                    exceeded=child.exceeded or child.over_limit(),
                )


def enforce(children: dict[int, Child]) -> None:
    resident: dict[int, int] = {}
    if any(child.memory for child in children.values()):
        for _, _, session, size in processes():
            resident[session] = resident.get(session, 0) + size
    for pid, child in children.items():
        child.peak_memory = max(child.peak_memory, resident.get(pid, 0))
        late = time.monotonic() - child.started > child.timeout
        child.exceeded = child.exceeded or ("timeout" if late else child.over_limit())
        if child.exceeded:
            kill_all_of(pid)


def serve(children: dict[int, Child]) -> None:
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    unread, next_tick = b"", 0.0
    while True:
        ready = select.select([0, woken], [], [], TICK if children else None)[0]
        if woken in ready:
            os.read(woken, 4096)
            reap(children)
        if 0 in ready:
            if not (received := os.read(0, 1 << 20)):
                return
            *requests, unread = (unread + received).split(b"\n")
            for request in requests:
                start(request.decode(), children)
        if time.monotonic() >= next_tick:
            enforce(children)
            next_tick = time.monotonic() + TICK


def end_everything(children: dict[int, Child]) -> None:
    for pid in children:
        kill(-pid)
    # Each death hands us the orphans that it leaves.
    with suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                for pid, parent, _, _ in processes():
                    if parent == os.getpid():
                        kill(pid)
                time.sleep(0.005)


def main() -> None:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(1))
    children: dict[int, Child] = {}
    try:
        with suppress(BrokenPipeError):
            serve(children)
    finally:
        end_everything(children)
    os._exit(0)  # Flushing to a worker that has died would only print an error.


if __name__ == "__main__":
    main()
