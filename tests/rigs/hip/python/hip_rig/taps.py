"""Take each kernel's LLVM IR from the plugin's two compilers, as they are imported.

The plugin's results pass through unchanged, once rig 2 has checked them.
"""

import dataclasses
import functools
import importlib.machinery
import os
import sys


def _tap_target(module):
    from hip_rig import code_objects, twins

    target = module.AmdgpuTarget
    generate, fingerprint = target.generate, target.fingerprint

    @functools.wraps(generate)
    def generate_with_twin(self, function, *, listing=False):
        if self.arch not in os.environ["HIP_RIG_ARCHS"].split():
            return generate(self, function, listing=listing)
        code = generate(self, function, listing=True)
        if self.arch in code_objects.ARCHITECTURES:
            code_objects.check(self, function, code)
        twins.store(code.binary, code.llvm)
        return code if listing else dataclasses.replace(code, llvm="", assembly="")

    target.generate = generate_with_twin
    # A kernel that was cached off the rig, or for twins since deleted, must be compiled again.
    target.fingerprint = lambda self: f"{fingerprint(self)} {twins.identity()}"


def _tap_program(module):
    compile_source = module.compile_source

    @functools.wraps(compile_source)
    def compile_with_twin(source, options, arch):
        from hip_rig import hip_source, twins

        code_object = compile_source(source, options, arch)
        if not twins.path_of(code_object).exists():
            twins.store(code_object, hip_source.to_llvm(source, options, arch))
        return code_object

    module.compile_source = compile_with_twin


_TAPS = {"crossqueue_hip.target": _tap_target, "crossqueue_hip.program": _tap_program}


class _TappingLoader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module):
        super().exec_module(module)
        _TAPS[module.__name__](module)


class _TappingFinder:
    def find_spec(self, name, path, target=None):
        if name not in _TAPS:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        spec.loader = _TappingLoader(name, spec.origin)
        return spec


def install():
    sys.meta_path.insert(0, _TappingFinder())
