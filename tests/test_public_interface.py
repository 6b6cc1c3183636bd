"""The public names and signatures, against the list in public_interface.txt and the manual.

A line of that list may be added, and a parameter may gain a default or a new one be appended, but
nothing may go. Run this file as a script to write the list again.
"""

import ast
import enum
import functools
import importlib
import inspect
import itertools
import pkgutil
import pydoc
import re
from pathlib import Path

import pytest

from crossqueue import cli, plugin
from crossqueue.plugin import hookspecs, tiles

LIST = Path(__file__).with_name("public_interface.txt")
DOCS = Path(__file__).parents[1] / "docs"
USER_MODULES = (
    "crossqueue",
    "crossqueue.array_api",
    "crossqueue.array_api.fft",
    "crossqueue.array_api.linalg",
    "crossqueue.language.random",
)
SUBMODULES = [
    importlib.import_module(each.name)
    for each in pkgutil.iter_modules(plugin.__path__, "crossqueue.plugin.")
]
PLUGIN_MODULES = [each for each in (plugin, *SUBMODULES) if hasattr(each, "__all__")]
PLUGIN_CLASSES = [
    value
    for module in PLUGIN_MODULES
    for name in module.__all__
    if inspect.isclass(value := getattr(module, name))
]
STABLE_CLASSES = [cls for cls in PLUGIN_CLASSES if cls not in vars(tiles).values()]
HOOKS = {name: hook for name, hook in vars(hookspecs).items() if hasattr(hook, "crossqueue_spec")}
PROTOCOLS = re.compile(r"__(init|getitem|len|await|enter|call|array|dlpack|dlpack_device)__")
# Users get these classes' objects from calls, so those constructors are private.
MADE_BY_THE_CORE = re.compile(
    r"crossqueue\.(Accessor|Array|Compilation|Device|Event|Graph|InteropHandle|Kernel|NativeKernel"
    r"|Platform|Program|plugin\.CompiledKernel|plugin\.routines\.Layout)\.__init__"
)
# The core's packages share these, so they have no underscore. No plugin needs them.
USED_BY_THE_CORE = re.compile(
    r"crossqueue\.plugin\.(Target\.max_slots|streams\.StreamContext\.find_reachable|CompiledKernel\."
    r"(atomics|guards|hidden|lengths|limits|outline|preconditions|read_report|report_bytes))\b"
)


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(bare))


def lineage(cls):
    return [base for base in cls.__mro__ if base.__module__.startswith("crossqueue")]


@functools.cache
def declarations(cls):
    """Give the statements of a class's own body, and then those of its `__init__`."""
    module = ast.parse(inspect.getsource(inspect.getmodule(cls)))
    (body,) = (each.body for each in module.body if getattr(each, "name", "") == cls.__name__)
    constructors = (each for each in body if getattr(each, "name", "") == "__init__")
    return body + [statement for each in constructors for statement in each.body]


def assigned(statement):
    if not isinstance(statement, ast.Assign | ast.AnnAssign):
        return []
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    prefix = "self." if statement.col_offset > 4 else ""
    names = (name for target in targets for name in re.findall(r"[\w.]+", ast.unparse(target)))
    return [name.removeprefix(prefix) for name in names if re.match(f"{prefix}[A-Za-z]", name)]


def fields(cls):
    """Name the public attributes, with those that only instances have."""
    return {name for base in lineage(cls) for each in declarations(base) for name in assigned(each)}


def members(cls):
    if issubclass(cls, enum.Enum):
        yield from (f".{name}" for name in vars(cls) if name.isupper())
        return
    names = {name for base in lineage(cls) for name in vars(base)}
    for name in sorted(names | fields(cls) if cls in STABLE_CLASSES else names):
        if not name.startswith("_") or PROTOCOLS.fullmatch(name):
            value = getattr(cls, name, None)
            is_method = inspect.isroutine(value) and callable(value)
            required = " abstract" if name in getattr(cls, "__abstractmethods__", ()) else ""
            yield f".{name}{signature(value) if is_method else ''}{required}"
    if issubclass(cls, BaseException):
        yield f" is {', '.join(base.__name__ for base in cls.__bases__)}"


def own_members(cls):
    """Leave out what a plugin's class inherits from another that is listed."""
    base = next((each for each in cls.__mro__[1:] if each in STABLE_CLASSES), None)
    if base is None or issubclass(cls, BaseException):
        return list(members(cls))
    inherited = set(members(base))
    return [f" is {base.__name__}", *(each for each in members(cls) if each not in inherited)]


def exports(module):
    prefix = module.__name__.replace(".language", "")
    public = [name for name in vars(module) if name[0].isalpha()]
    for name in sorted(getattr(module, "__all__", public)):
        value = getattr(module, name)
        value = getattr(value, "__wrapped__", value)
        yield f"{prefix}.{name}{signature(value) if inspect.isroutine(value) else ''}"
        if inspect.isclass(value) and module is not tiles:
            for line in (f"{prefix}.{name}{member}" for member in own_members(value)):
                if not (MADE_BY_THE_CORE.match(line) or USED_BY_THE_CORE.match(line)):
                    yield line


def flags(parser, name):
    for action in parser._actions:
        if isinstance(action.choices, dict):
            for command, child in action.choices.items():
                yield from flags(child, f"{name} {command}")
        else:
            yield f"{name} {' '.join(action.option_strings) or action.dest.upper()}"


def interface():
    *first, last = map(importlib.import_module, USER_MODULES)
    for module in (*first, *PLUGIN_MODULES, last):
        yield from exports(module)
    for name, hook in HOOKS.items():
        yield f"hook {name}{signature(hook)}"
    yield from flags(cli._parser(), "$ crossqueue")


def words(text):
    return set(re.findall(r"\w+", text))


def test_the_interface_is_the_listed_one():
    assert list(interface()) == LIST.read_text().splitlines()


@pytest.mark.parametrize("cls", PLUGIN_CLASSES, ids=lambda cls: cls.__name__)
def test_help_describes_each_field_of_a_plugins_class(cls):
    # A string that follows a field is dropped when the module is compiled.
    dropped = [
        name
        for base in lineage(cls)
        for field, after in itertools.pairwise(declarations(base))
        if isinstance(after, ast.Expr) and isinstance(after.value, ast.Constant)
        for name in assigned(field)
    ]
    assert dropped == []
    if cls in STABLE_CLASSES and not issubclass(cls, enum.StrEnum):
        described = " ".join(base.__doc__ for base in cls.__mro__ if base in STABLE_CLASSES)
        assert fields(cls) - words(described) == set()
        assert fields(cls) - words(pydoc.plaintext.document(cls)) == set()


@pytest.mark.parametrize("module", PLUGIN_MODULES, ids=lambda module: module.__name__)
def test_the_backend_reference_has_each_name_in_its_modules_section(module):
    sections = (DOCS / "backend-api.md").read_text().split("\n## ")
    (section,) = (each for each in sections if each.startswith(f"`{module.__name__}`\n"))
    paths = (re.match(r"[\w.]+", line)[0] for line in exports(module))
    names = {path.rpartition(".")[2] for path in paths} | set(HOOKS if module is plugin else ())
    code = " ".join(re.findall(r"`(.*?)`", section))
    assert {name for name in names if name[0] != "_"} - words(code) == set()


if __name__ == "__main__":
    LIST.write_text("".join(f"{line}\n" for line in interface()))
