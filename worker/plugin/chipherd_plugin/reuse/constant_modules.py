"""The loaded modules that add nothing to any file's inputs, so that their import needs no note.

pytest and `re` import some in their hottest functions, 250,000 times in half of JAX's suite.
"""

import sys

from ..introspection.modules import namespace, top_package

#: `multiprocessing` is left out, since the names that are imported from it tell of a subprocess.
_PACKAGES = {*sys.stdlib_module_names, "_pytest"} - {"multiprocessing"}


class ConstantModules:
    def __init__(self) -> None:
        self.names = {"pytest"}
        #: Those with no dot in their name, which `import name` returns as they are.
        self.tops: dict[str, object] = {}
        #: Those that are no package, so that `from name import x` has nothing more to load.
        self.leaves: dict[str, object] = {}

    def consider(self, name: str) -> None:
        module = sys.modules.get(name)
        attributes = namespace(module)
        # Python makes other threads wait for a module that is still being loaded.
        is_loaded = attributes and not getattr(attributes.get("__spec__"), "_initializing", False)
        if is_loaded and top_package(name) in _PACKAGES:
            self.names.add(name)
            if "." not in name:
                self.tops[name] = module
            if "__path__" not in attributes:
                self.leaves[name] = module
