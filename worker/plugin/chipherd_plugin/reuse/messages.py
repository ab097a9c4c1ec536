"""What a test process tells its worker for `--reuse`. Rust has these in `reuse/src/evidence.rs`."""

from typing import Literal, TypedDict

ObservedKind = Literal[
    "file",
    "native_library",
    "entry",
    "listing",
    "importables",
    "packages",
    "variable",
    "name",
    "subprocess",
    "unobservable",
]

#: In place of a variable's name, this stands for the list of all names.
ALL_NAMES = "*"


class Observed(TypedDict):
    kind: ObservedKind
    #: An absolute path, a name, or a reason.
    name: str
    #: Whether the path was there when it was first used.
    existed: bool | None


class Observation(TypedDict):
    """A line of the lease folder's file `inputs`. The lists hold positions in `observed`."""

    observed: list[Observed]
    common: list[int]
    files: dict[str, list[int]]
