"""Real suites, from checkouts that the user names. Each is copied, and nothing is written to it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from .pool import Pool
from .race import CORES, XDIST_MODES, Side, Track, chipherd, pytest

#: Like xdist's, these processes have no lease on a device, so a suite may ask for more CPU devices.
PROCESSES = f"--accelerator cpu --per-device {CORES}"
XDIST_SIDES = [f"xdist {mode}" for mode in XDIST_MODES]
#: Runs a command in a network namespace that has only loopback.
OFFLINE = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]

JAX_CONFIGURATION = ["conftest.py", "pyproject.toml"]
JAX_SELECTION = ["tests", "-k", "tree_util_test"]
#: Short files that need one device and compile many small programs, as most of the suite does. With
#: two generated cases for each test, none takes over 30 s of CPU.
JAX_FILES = [
    f"tests/{name}_test.py"
    for name in (
        "debug_nans",
        "error_check",
        "lax_numpy_setops",
        "lax_numpy_vectorize",
        "polynomial",
        "scipy_fft",
        "scipy_interpolate",
        "scipy_ndimage",
        "scipy_signal",
        "stack",
        "stateful_rng",
        "x64_context",
    )
]
#: Files that name no bucket, tokenizer, data set or cloud service, and have small models. Left out
#: is maxtext_utils_nnx_test.py, which relies on another file's import and needs `--collect whole`.
MAXTEXT_FILES = [
    f"tests/unit/{name}_test.py"
    for name in (
        "embeddings",
        "estimator",
        "linears",
        "marker_propagation",
        "muon_utils",
        "nnx_quant_guard",
        "nnx_wrappers",
        "param_mapping",
        "sharding_desc",
        "sharding_nnx",
        "train_state_nnx",
        "train_utils_nnx",
    )
]
KORNIA_FOLDERS = [
    f"tests/{name}" for name in ("color", "enhance", "losses", "metrics", "morphology")
]


@dataclass(frozen=True)
class Checkout:
    folder: Path
    #: An interpreter with pytest, xdist and what the suite needs.
    python: str

    def copy_to(self, track: Track, *names: str) -> None:
        """Copies the named files and folders, or else all."""
        hidden = shutil.ignore_patterns(".*", "__pycache__")
        for name in names or ["."]:
            source, target = self.folder / name, track.folder / name
            if source.is_dir():
                shutil.copytree(source, target, symlinks=True, ignore=hidden, dirs_exist_ok=True)
            else:
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source, target)


def jax_tree(track: Track, jax: Checkout) -> None:
    """One file's tests out of the whole suite, so that nearly all the time is collection."""
    jax.copy_to(track, "jax", "tests", *JAX_CONFIGURATION)
    sides = _prepare_sides(track, jax, JAX_SELECTION, "worksteal", "jax")
    flags = f"{PROCESSES} --reuse passes --state-dir .chipherd-reused"
    reusing = chipherd(flags, *JAX_SELECTION, python=jax.python)
    sides["all reused"] = Side([reusing], is_optional=True, is_primed=True)
    _race(track, sides)
    track.compare("all reused", *XDIST_SIDES)


def jax_wheel(track: Track, jax: Checkout) -> None:
    """The same against the installed JAX, which lacks modules that some files import."""
    jax.copy_to(track, "tests", *JAX_CONFIGURATION)
    _race(track, _prepare_sides(track, jax, JAX_SELECTION, "worksteal", "jax"))


def jax_files(track: Track, jax: Checkout) -> None:
    """Whole files against the installed JAX, whose time is in compiling."""
    jax.copy_to(track, *JAX_FILES, *JAX_CONFIGURATION)
    track.wrapper = ["env", "JAX_NUM_GENERATED_CASES=2"]
    best_mode, pool = "worksteal", Pool(track)
    sides = _prepare_sides(track, jax, JAX_FILES, best_mode, "jax")

    def cached(flags: str) -> Side:
        return Side([chipherd(f"{flags} --compile-cache", *JAX_FILES, python=jax.python)])

    own_cache = [
        "env",
        f"JAX_COMPILATION_CACHE_DIR={track.folder / '.jax-cache'}",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0",
    ]
    track.write(".gitignore", ".jax-cache\n")
    # JAX's test base class fails the test during which the cache is opened.
    track.write("open_cache.py", "import jax\ndef pytest_collection_finish(): jax.jit(abs)(1)\n")
    xdist = sides[f"xdist {best_mode}"].commands[0]
    sides["JAX's cache"] = Side([[*own_cache, *xdist, "-p", "open_cache"]], is_primed=True)
    sides["empty cache"] = replace(cached(PROCESSES), is_cold=True, is_optional=True)
    warm = cached(f"{PROCESSES} --state-dir .chipherd-warm")
    sides["warm cache"] = replace(warm, is_primed=True, is_optional=True)
    on_pool = cached(f"--coordinator {pool.address}")
    sides["new worker"] = replace(on_pool, is_primed=True, around=lambda: pool.worker(PROCESSES))
    with pool.coordinator():
        _race(track, sides)
    for name in ("empty cache", "warm cache", "new worker"):
        track.compare(name, *XDIST_SIDES)
    track.compare("empty cache", "first run")
    track.compare("warm cache", "JAX's cache")
    track.compare("new worker", "JAX's cache")


def maxtext(track: Track, checkout: Checkout) -> None:
    """CPU unit tests, chosen by the markers of MaxText's own CI, in its mode without a cloud."""
    checkout.copy_to(track)
    variables = ["DECOUPLE_GCLOUD=TRUE", f"PYTHONPATH={track.folder / 'src'}"]
    track.wrapper = [*OFFLINE, "env", f"HOME={track.folder}", *variables]
    args = [*MAXTEXT_FILES, "-m", "cpu_only and not post_training and not integration_test"]

    @contextmanager
    def without_its_own_cache() -> Iterator[None]:
        shutil.rmtree(track.folder / "jax_cache", ignore_errors=True)
        yield

    sides = _prepare_sides(track, checkout, args, "worksteal", "jax")
    _race(track, {name: replace(own, around=without_its_own_cache) for name, own in sides.items()})


def kornia(track: Track, checkout: Checkout) -> None:
    """A PyTorch suite. xdist's processes get one thread each, which chipherd sets by itself."""
    checkout.copy_to(track)
    track.wrapper = [*OFFLINE, "env", "OMP_NUM_THREADS=1"]
    _race(track, _prepare_sides(track, checkout, KORNIA_FOLDERS, "load", "torch"))


def _prepare_sides(
    track: Track, checkout: Checkout, args: list[str], best_mode: str, framework: str
) -> dict[str, Side]:
    """The sides of every suite. xdist's modes other than `best_mode` are optional."""
    python = checkout.python
    track.collect(*args, python=python)
    sides = {
        name: Side(
            [pytest(f"-n{CORES}", f"--dist={mode}", *args, python=python)],
            is_optional=mode != best_mode,
        )
        for name, mode in zip(XDIST_SIDES, XDIST_MODES, strict=True)
    }
    ours = [chipherd(PROCESSES, *args, python=python)]
    preloaded = [chipherd(f"{PROCESSES} --preload {framework}", *args, python=python)]
    return sides | {
        "first run": Side(ours, is_cold=True),
        "with history": Side(ours, is_optional=True),
        "preload": Side(preloaded, is_cold=True, is_optional=True),
    }


def _race(track: Track, sides: dict[str, Side]) -> None:
    track.race(sides)
    for name in ("first run", "with history", "preload"):
        track.compare(name, *XDIST_SIDES)
