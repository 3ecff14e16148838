"""Keeps an interpreter warm inside the sandbox, and forks it for each run.

Arguments: `once`, `serve` or `serve-project`, then names and sources of modules. Each run calls the
last module's `main`, with its streams on descriptors 0 to 2 and a file to report in on 3. The
server itself never runs a candidate, and seccomp keeps its children from signalling it. With
`serve-project`, tidying up after a run is left to the caller, whose folder it is.
"""

from __future__ import annotations

import array
import gc
import os
import socket
import sys
import types

STREAMS = 4


def load(name: str, source: str) -> types.ModuleType:
    module = sys.modules[name] = types.ModuleType(name)
    exec(compile(source, f"<{name}>", "exec", dont_inherit=True), vars(module))
    return module


def belongings() -> tuple[object, ...]:
    """What a run could leave behind for the next to find."""
    try:
        shared = os.listdir("/dev/shm")
    except OSError:
        shared = []
    mode = os.stat(os.environ["HOME"]).st_mode
    return mode, shared, os.access(".", os.R_OK) and os.listdir(".")


def has_children() -> bool:
    """The server is a subreaper, so this includes every orphan of a run."""
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def serve(minds_folder: bool) -> None:
    """Returns only in a child, with its descriptors in place."""
    control = socket.socket(fileno=0)
    pristine = belongings()
    # The collector would otherwise touch, and so copy, every page in each child.
    gc.freeze()
    control.send(b"ready")
    while True:
        fds = array.array("i")
        _, rights, _, _ = control.recvmsg(1, socket.CMSG_SPACE(STREAMS * fds.itemsize))
        if not rights:
            sys.exit()
        fds.frombytes(rights[0][2])
        child = os.fork()
        if child == 0:
            control.detach()
            os.setsid()
            for target, fd in enumerate(fds):
                os.dup2(fd, target)
            os.closerange(STREAMS, max(fds) + 1)
            return
        for fd in fds:
            os.close(fd)
        _, status, usage = os.wait4(child, 0)
        microseconds = int((usage.ru_utime + usage.ru_stime) * 1e6)
        clean = not has_children() and (not minds_folder or belongings() == pristine)
        control.send(b"[%d,%d,%d,%d]" % (status, microseconds, usage.ru_maxrss * 1024, clean))


if __name__ == "__main__":
    mode, *sources = sys.argv[1:]
    modules = [load(name, source) for name, source in zip(sources[::2], sources[1::2])]
    if mode != "once":
        serve(minds_folder=mode == "serve")
    modules[-1].main()
