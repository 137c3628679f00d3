"""Starting a process as a child of this one's parent, which then follows it as it does any of its own.

A fork of the interpreter costs several times what a short program does, and `subprocess` cannot give its
child away. So `spawn` does as vfork: the child borrows this process's memory until its exec. It cannot run
Python there. Its steps are calls of the C library, linked by makecontext(3) so that each leads to the next.
"""

import ctypes
import os
import signal
import struct
from typing import Any

from . import kernel
from .executing import FAILED

_CLONE = {"x86_64": 56, "aarch64": 220, "riscv64": 220, "ppc64le": 120}
_CLONE_VM, _CLONE_VFORK, _CLONE_PARENT = 0x100, 0x4000, 0x8000
_MOST_STEPS = 10
_ROOM = 16384  # For each step: its ucontext_t at one end, and its stack at the other.
_LINK_AND_STACK = struct.Struct("LPPiN")  # How a ucontext_t begins: flags, the next one, and a stack_t.

_libc = ctypes.CDLL(None)
_libc.__errno_location.restype = ctypes.c_void_p
_errno = ctypes.c_void_p(_libc.__errno_location())  # The child shares it.
_memory = ctypes.create_string_buffer(_ROOM * (_MOST_STEPS + 1))

CAN_FORK = os.uname().machine in _CLONE
# POSIX lets makecontext pass on only ints. There, glibc promises pointers too.
CAN_SPAWN = os.uname().machine == "x86_64" and hasattr(_libc, "gnu_get_libc_version")


def fork() -> int:
    """As `os.fork`."""
    return kernel.call("syscall", _CLONE[os.uname().machine], _CLONE_PARENT | signal.SIGCHLD, 0, 0, 0, 0)


def spawn(
    words: list[str],
    environment: dict[str, str],
    streams: list[int],
    umask: int | None,
    limits: dict[int, tuple[int, int]],
) -> tuple[int, int]:
    """Starts a program in a session of its own. Gives its pid, and its exec's error or 0. Raises OSError.

    Only the exec's failure is noticed, so the caller must have the program's account already. It must also
    have one thread, no signal handler, and no descriptor but its own streams that outlasts an exec.
    """
    arguments, variables = _strings(words), _strings([f"{name}={each}" for name, each in environment.items()])
    rlimits = {kind: (ctypes.c_long * 2)(*pair) for kind, pair in limits.items()}
    path, error = os.fsencode(words[0]), ctypes.c_int()
    first = _link(
        *(("setrlimit", kind, rlimit) for kind, rlimit in rlimits.items()),
        ("setsid",),
        *([] if umask is None else [("umask", umask)]),
        *(("dup2", stream, target) for target, stream in enumerate(streams)),
        ("execve", path, arguments, variables),
        ("memcpy", ctypes.byref(error), _errno, ctypes.c_size_t(ctypes.sizeof(error))),
        ("_exit", FAILED),
    )
    flags, stack_top = _CLONE_VM | _CLONE_VFORK | _CLONE_PARENT | signal.SIGCHLD, first + len(_memory)
    return kernel.call("clone", _libc.setcontext, stack_top, flags, first), error.value


def _strings(words: list[str]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * (len(words) + 1))(*map(os.fsencode, words))


def _link(*steps: tuple[Any, ...]) -> int:
    """Gives the address of a context that makes these calls in turn. Their arguments must outlive it."""
    assert len(steps) <= _MOST_STEPS
    first = ctypes.addressof(_memory)
    for index, (function, *arguments) in enumerate(steps):
        start = first + index * _ROOM
        context = ctypes.c_void_p(start)
        _libc.getcontext(context)
        _LINK_AND_STACK.pack_into(_memory, start - first, 0, start + _ROOM, start, 0, _ROOM)
        _libc.makecontext(context, getattr(_libc, function), len(arguments), *arguments)
    return first
