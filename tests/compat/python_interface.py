"""What a script may rely on: a package's names and signatures, and a command's arguments."""

import argparse
import enum
import importlib
import inspect
import pkgutil

PROTOCOLS = "call enter exit getitem setitem iter len index array dlpack dlpack_device"
SPECIAL = {f"__{name}__" for name in f"{PROTOCOLS} cuda_array_interface cuda_stream".split()}
LITERALS = type(None), bool, int, float, str


def parameters(function):
    try:
        listed = inspect.signature(function).parameters.values()
    except ValueError:  # as for an exception that has no constructor of its own
        return
    for place, each in enumerate(each for each in listed if each.name != "self"):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield "*" if each.kind == each.VAR_POSITIONAL else "**"
            continue
        name = f"#{place}" if each.kind == each.POSITIONAL_ONLY else each.name
        yield f"{name} at {place}" if each.kind == each.POSITIONAL_OR_KEYWORD else name
        if each.default is each.empty:
            yield f"needs {name}"
        elif type(each.default) in LITERALS:
            yield f"{name}={each.default!r}"


def describe_class(path, kind, package):
    ours = [base for base in kind.__mro__ if base.__module__.partition(".")[0] == package]
    yield path, "class"
    if issubclass(kind, BaseException):
        yield from ((path, f"is {base.__name__}") for base in kind.__mro__[1:-3])
    if not issubclass(kind, enum.Enum):
        yield from ((path, fact) for fact in parameters(kind))
    for place, name in enumerate(getattr(kind, "__match_args__", ())):
        yield f"{path}.{name}", f"field {place}"
    for name in {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}:
        if not name.startswith("_") or name in SPECIAL:
            yield from describe(f"{path}.{name}", getattr(kind, name, None), package)


def describe(path, value, package):
    if inspect.isclass(value):
        yield from describe_class(path, value, package)
    elif isinstance(value, enum.Enum):
        yield path, repr(value.value)
    elif inspect.isroutine(value) and callable(value):
        yield path, "function"
        yield from ((path, fact) for fact in parameters(value))
    else:
        yield path, "attribute"


def public_modules(module):
    yield module
    for _, name, _ in pkgutil.iter_modules(getattr(module, "__path__", ())):
        if not name.startswith("_"):
            yield from public_modules(importlib.import_module(f"{module.__name__}.{name}"))


def package_facts(package):
    for module in public_modules(package):
        yield module.__name__, "module"
        own = [name for name, value in vars(module).items() if inspect.getmodule(value) is module]
        for name in getattr(module, "__all__", [name for name in own if name[0] != "_"]):
            if not inspect.ismodule(value := getattr(module, name)):
                yield from describe(f"{module.__name__}.{name}", value, package.__name__)


def command_facts(parser):
    yield parser.prog, "command"
    positionals = [action for action in parser._actions if not action.option_strings]
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from command_facts(command)
        elif not isinstance(action, argparse._HelpAction):
            for name in action.option_strings or [f"#{positionals.index(action)}"]:
                path = f"{parser.prog} {name}"
                yield (
                    path,
                    {0: "switch", None: "one value"}.get(action.nargs, f"{action.nargs} values"),
                )
                yield from ((path, f"may be {choice}") for choice in action.choices or ())
                if action.required and action.nargs != "*":
                    yield parser.prog, f"needs {name}"
