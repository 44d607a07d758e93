"""A worker keeps freed arrays while it computes, and then has Dask's setting again."""

import platform
import resource
from contextlib import suppress
from unittest import mock

import numpy as np
import pytest

from gputrees.dask import heap

N_PAGES = 500


def faults_of_a_second_array():
    for _ in range(2):
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        np.ones(N_PAGES * resource.getpagesize(), np.uint8)
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before


def thresholds_set(work):
    with mock.patch("gputrees.dask.heap._set_thresholds", wraps=heap._set_thresholds) as spy:
        return work(), [call.args for call in spy.call_args_list]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="The setting is glibc's.")
def test_freed_arrays_are_used_again_and_even_an_error_restores_the_setting(client):
    def task():
        with suppress(ZeroDivisionError), heap.keeping_freed_blocks():
            faults = faults_of_a_second_array()
            raise ZeroDivisionError
        return faults

    faults, settings = client.submit(thresholds_set, task).result()
    assert faults < N_PAGES // 10
    assert settings[1:] == [(65536, 2**17)]
