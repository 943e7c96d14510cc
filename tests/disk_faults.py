"""A full disk or a kill at each change that a function makes to the disk, in a forked child."""

import errno
import itertools
import os
import signal
import sys
import traceback

import pytest

# Python's audit events, so that no way of writing is missed. A sync stands for a write's end.
GROWING = {"open", "os.mkdir", "os.link", "sync"}
CHANGING = GROWING | {"os.rename", "os.remove", "os.rmdir", "os.chmod", "os.chown", "os.utime"}
UNHURT, HURT, CRASHED = 0, 10, 11  # the child's exit statuses

each_fault = pytest.mark.parametrize("fault", ["full disk", "kill"])
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def attempts(action, fault):
    """Call `action` with the fault at its first change, then at its second, and so on.

    This yields after each call that met the fault, and ends with one that got through.
    """
    for number in itertools.count(1):
        if not (child := os.fork()):
            os._exit(_attempt(action, fault, number))
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status == UNHURT:
            return
        assert status == (-signal.SIGKILL if fault == "kill" else HURT)
        yield number


def _attempt(action, fault, number):
    changes = 0

    def before(event, arguments):
        nonlocal changes
        only_reads = event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if event not in CHANGING or only_reads:
            return
        changes += 1
        if changes == number and fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if changes == number or (changes > number and event in GROWING):  # the disk stays full
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    sys.dont_write_bytecode = True
    sys.addaudithook(before)
    os.fsync = lambda descriptor: before("sync", ())
    try:
        action()
    except BaseException as error:
        if getattr(error, "errno", None) != errno.ENOSPC:
            traceback.print_exc()
            return CRASHED
    return HURT if changes >= number else UNHURT
