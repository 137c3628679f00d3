"""Refusing the system calls by which a confined job could still reach its account's other processes."""

import ctypes
import errno
import os
import struct
from typing import NamedTuple

from . import kernel


class _Calls(NamedTuple):
    architecture: int  # As in <linux/audit.h>.
    prlimit: int
    keyrings: tuple[int, int, int]  # add_key, request_key and keyctl.


# Each processor's own calls, and those of the 32-bit programs that it runs. All are little-endian.
_CALLS = {
    "x86_64": (_Calls(0xC000003E, 302, (248, 249, 250)), _Calls(0x40000003, 340, (286, 287, 288))),
    "aarch64": (_Calls(0xC00000B7, 261, (217, 218, 219)), _Calls(0x40000028, 369, (309, 310, 311))),
}
_LOAD, _AND, _IF_EQUAL, _RETURN = 0x20, 0x54, 0x15, 0x06
_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x50000
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT, _THIRD_ARGUMENT = 0, 4, 16, 32  # Offsets in struct seccomp_data.
_WITHOUT_X32_BIT = 0xBFFFFFFF
_PR_SET_SECCOMP, _MODE_FILTER = 22, 2


def forbid_calls() -> None:
    """Shuts this process and its descendants out of keyrings, and of setting another process's limits.

    The kernel allows both to any process of the same account. Keyrings hold Kerberos tickets, and a limit on
    processor time kills.
    """
    machine = os.uname().machine
    if machine not in _CALLS:
        raise OSError(errno.ENOSYS, f"pycondor does not know the system calls of {machine}")
    steps = [step for calls in _CALLS[machine] for step in _steps_for(calls)]
    steps.append(_step(_RETURN, _FAIL_WITH | errno.ENOSYS))
    code = ctypes.create_string_buffer(b"".join(steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    kernel.call("prctl", _PR_SET_SECCOMP, _MODE_FILTER, program, 0, 0, what="seccomp")


def _steps_for(calls: _Calls) -> list[bytes]:
    """They end in a verdict for a call of that architecture, and are skipped for any other."""
    allow, refuse = _step(_RETURN, _ALLOW), _step(_RETURN, _FAIL_WITH | errno.EPERM)
    steps = [_step(_LOAD, _NUMBER), _step(_AND, _WITHOUT_X32_BIT)]
    for number in calls.keyrings:
        steps += [_step(_IF_EQUAL, number, 0, 1), _step(_RETURN, _FAIL_WITH | errno.ENOSYS)]
    steps += [_step(_IF_EQUAL, calls.prlimit, 1, 0), allow]
    steps += [_step(_LOAD, _FIRST_ARGUMENT), _step(_IF_EQUAL, 0, 0, 1), allow]  # Its own limits.
    for half in (_THIRD_ARGUMENT, _THIRD_ARGUMENT + 4):  # With no new limit, it only reads.
        steps += [_step(_LOAD, half), _step(_IF_EQUAL, 0, 1, 0), refuse]
    steps.append(allow)
    return [_step(_LOAD, _ARCHITECTURE), _step(_IF_EQUAL, calls.architecture, 0, len(steps)), *steps]


def _step(code: int, value: int, skipped_if_true: int = 0, skipped_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skipped_if_true, skipped_if_false, value)
