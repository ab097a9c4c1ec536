import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from common import REPOSITORY

from . import checkouts, endurance, generated, overhead, published, recording, replay, reports, tree
from .checkouts import Checkout
from .race import Track


def in_rust(package: str, name: str) -> Callable[[Track], object]:
    command = f"cargo bench --quiet --locked -p {package} --bench {name}"
    return lambda _: subprocess.run(command.split(), cwd=REPOSITORY, check=True)


#: Each with the project whose checkout it needs.
ON_CHECKOUTS: dict[str, tuple[str, Callable[[Track, Checkout], object]]] = {
    "jax-tree": ("jax", checkouts.jax_tree),
    "jax-wheel": ("jax", checkouts.jax_wheel),
    "jax-files": ("jax", checkouts.jax_files),
    "jax-recording": ("jax", recording.jax_recording),
    "maxtext": ("maxtext", checkouts.maxtext),
    "kornia": ("kornia", checkouts.kornia),
}
BENCHMARKS: dict[str, Callable[[Track], object]] = {
    "presubmit": generated.presubmit,
    "retries": generated.retries,
    "tiny": generated.tiny,
    "selection": published.selection,
    "optax": published.optax,
    "numpy": published.numpy,
    "compile-cache": published.compile_cache,
    "one-test": overhead.one_test,
    "memory": overhead.memory,
    "scheduler": in_rust("chipherd-scheduler", "scale"),
    "pool": in_rust("chipherd", "pool"),
    "endurance": endurance.worker,
    "tree": tree.unchanged,
    "merge": reports.merge,
    "page": reports.page,
    "pool-page": reports.pool_page,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "scripts/bench",
        description="Prints medians and ratios. Exits 1 if a test's outcome differs between sides.",
        epilog="`scripts/bench replay --help` tells how to measure --reuse on a repository.",
    )
    names = [*ON_CHECKOUTS, *BENCHMARKS]
    choice = f"any of {', '.join(names)}; default: all that do not lack a checkout"
    parser.add_argument("names", nargs="*", help=choice)
    parser.add_argument("--rounds", type=int, default=3, help="how often each side runs")
    parser.add_argument(
        "--sides",
        type=lambda patterns: patterns.split(","),
        default=[],
        metavar="GLOB,...",
        help="the sides to run, such as 'xdist *,first run'; '*' also runs the optional ones",
    )
    parser.add_argument("--logs", type=Path, metavar="DIR", help="keep outputs and reports there")
    for project in dict.fromkeys(project for project, _ in ON_CHECKOUTS.values()):
        parser.add_argument(f"--{project}", type=Path, metavar="DIR", help="its checkout")
        parser.add_argument(
            f"--{project}-python",
            metavar="EXE",
            help="has xdist and all that its tests need; default: the checkout's .venv/bin/python",
        )
    args = parser.parse_args()
    if unknown := set(args.names) - set(names):
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    if args.rounds < 1:
        parser.error("--rounds is at least 1")
    args.checkouts = {}
    for name, (project, _) in ON_CHECKOUTS.items():
        if folder := getattr(args, project):
            python = getattr(args, f"{project}_python") or folder / ".venv/bin/python"
            if not folder.is_dir():
                parser.error(f"--{project}: {folder} is no folder")
            if not os.path.exists(python):
                parser.error(f"there is no {python}; give the path as --{project}-python")
            args.checkouts[name] = Checkout(folder, os.path.abspath(python))
        elif name in args.names:
            parser.error(f"{name} needs --{project} DIR")
    args.names = args.names or [*args.checkouts, *BENCHMARKS]
    return args


def main() -> int:
    if sys.argv[1:2] == ["replay"]:
        return replay.main(sys.argv[2:])
    args, has_differences = parse_arguments(), False
    for name in args.names:
        print(f"\n{name}", flush=True)
        if logs := args.logs and args.logs / name:
            logs.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as folder:
            track = Track(Path(folder), args.rounds, args.sides, logs)
            if name in ON_CHECKOUTS:
                ON_CHECKOUTS[name][1](track, args.checkouts[name])
            else:
                BENCHMARKS[name](track)
        has_differences |= track.has_differences
        sys.stdout.flush()
    return int(has_differences)


sys.exit(main())
