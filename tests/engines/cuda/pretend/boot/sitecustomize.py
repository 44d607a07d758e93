"""Python runs this at start-up when its folder is on the path, as it is in every process that
`ci/pretend-gpu` leads to. It makes `pretend_gpu` importable, and CuPy's import start the device.
"""

import sys
from importlib import import_module
from importlib.machinery import PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path


class CupyLoader(SourceFileLoader):
    def exec_module(self, module):
        import_module("pretend_gpu.forwarding").replace_cuda()
        import_module("pretend_gpu.nccl").provide_nccl()
        super().exec_module(module)
        import_module("pretend_gpu.libraries").replace_libraries()


class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        # Not by way of `tests`, as a user's project may have a package of that name.
        if name == "pretend_gpu":
            return spec_from_file_location(name, Path(__file__).parents[1] / "__init__.py")
        if name == "cupy" and (spec := PathFinder.find_spec(name)):
            spec.loader = CupyLoader(name, spec.origin)
            return spec
        return None


sys.meta_path.insert(0, Finder)
