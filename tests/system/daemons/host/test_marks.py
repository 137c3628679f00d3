"""Which of a starter's children count against no job."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import pytest

from pycondor.daemons.host.linux import kernel
from pycondor.daemons.host.linux.marks import is_mounter

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user ids")

NOBODY = 65534


def as_setuid_program_and_as_mounter():
    os.setresuid(NOBODY, NOBODY, 0)
    as_setuid_program = is_mounter(os.getpid())
    kernel.set_capabilities(effective=0, permitted=kernel.MOUNTING)
    return as_setuid_program, is_mounter(os.getpid())


def test_a_setuid_program_that_acts_as_its_user_does_not_pass_for_the_mounter():
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        assert process.submit(as_setuid_program_and_as_mounter).result() == (False, True)
