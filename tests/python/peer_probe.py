"""Usage: peer_probe.py PACKAGE MODULE... < CALLS > FINDINGS

Reports the signatures in those modules, and what each call raises. It runs under a peer's Python.
"""

import contextlib
import importlib
import inspect
import json
import sys


def parameters(function):
    found = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in found]
    return ", ".join(str(each) for each in bare if each.name != "self")


def signatures(name, value):
    with contextlib.suppress(TypeError, ValueError):  # some compiled functions have none
        yield name, parameters(value)
    if inspect.isclass(value):
        for method in dir(value):
            if not method.startswith("_") and callable(getattr(value, method)):
                yield from signatures(f"{name}.{method}", getattr(value, method))


def outcome(call, names):
    try:
        eval(call, names)
    except Exception as error:
        return next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins").__name__
    return "accepted"


def main(package_name, *module_names):
    findings = {}
    for module_name in module_names:
        module = importlib.import_module(f"{package_name}.{module_name}")
        own = [name for name, value in vars(module).items() if inspect.getmodule(value) is module]
        for name in getattr(module, "__all__", [name for name in own if name[0] != "_"]):
            findings[f"{module_name}.{name}"] = None
            findings.update(signatures(f"{module_name}.{name}", getattr(module, name, None)))
    names = vars(sys.modules[package_name])
    for call in json.load(sys.stdin):
        outcome(call, names)  # on the CPU, MindSpore skips the first call of some functions
        findings[call] = outcome(call, names)
    print("\n" + json.dumps(findings))


if __name__ == "__main__":
    main(*sys.argv[1:])
