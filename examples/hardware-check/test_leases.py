"""Does each shape of lease work on this host? Run by scripts/check-hardware."""

import os
import time

import jax
import jax.numpy as jnp
import pytest

LEASED = len([index for index in os.environ["CHIPHERD_DEVICES"].split(",") if index])


def assert_sum_over_all_devices_is_right():
    count = jax.local_device_count()
    assert count in (LEASED, 2 * LEASED)  # Some TPU chips show two devices.
    total = jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")(jnp.arange(count))
    assert total.tolist() == [sum(range(count))] * count


@pytest.mark.parametrize("n", range(32))
def test_one_device_while_the_others_are_in_use(n):
    assert LEASED == 1
    ones = jnp.ones((256, 256))
    assert (ones @ ones * n)[0, 0] == 256 * n
    time.sleep(0.5)  # Long enough for the file to spread over every device.


@pytest.mark.accelerators(2)
def test_a_pair():
    assert LEASED >= 2
    assert_sum_over_all_devices_is_right()


@pytest.mark.multiaccelerator
def test_the_whole_host():
    assert_sum_over_all_devices_is_right()


@pytest.mark.accelerators(0)
def test_no_device_means_the_cpu():
    assert (LEASED, jax.default_backend()) == (0, "cpu")
