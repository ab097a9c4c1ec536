"""What JAX is doing, seen without importing or starting it."""

import importlib.metadata
import platform
import sys
from typing import Any

import pytest

from .channel import Message

#: Those that decide what a device does, by their names on PyPI.
_PACKAGES = (
    "jax",
    "jaxlib",
    "libtpu",
    "libtpu-nightly",
    "jax-cuda12-plugin",
    "jax-cuda13-plugin",
    "torch",
)


def backend() -> Any:
    """JAX's default backend, if it is up. Every public way to ask would start it."""
    return getattr(sys.modules.get("jax._src.xla_bridge"), "_default_backend", None)


def describe_backend() -> Message | None:
    if (client := backend()) is None:
        return None
    try:
        name, count = client.platform, client.local_device_count()
    except Exception:  # This private object may change with any release.
        return None
    is_real = isinstance(name, str) and isinstance(count, int)  # A test may have mocked it.
    return {"platform": name, "devices": count} if is_real else None


def versions() -> list[tuple[str, str]]:
    found = [("python", platform.python_version()), ("pytest", pytest.__version__)]
    for package in _PACKAGES:
        try:
            found.append((package, str(importlib.metadata.version(package))))
        except importlib.metadata.PackageNotFoundError:
            continue
    return found
