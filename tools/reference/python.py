"""The installed package: docstrings from its objects, and signatures from its source and stub."""

import ast
import builtins
import functools
import importlib
import inspect
import itertools
import pkgutil
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import headrace

from .page import Page, paragraphs_of, prose

INTRODUCTION = """\
Every public name, with its docstring. The package is typed, so an editor also shows the types of
the parameters. [python.md](../python.md) is the guide."""

PACKAGE = Path(headrace.__file__).parent
EXCEPTIONS = [
    value for name, value in vars(builtins).items() if name.endswith(("Error", "Exception"))
]


@functools.cache
def definitions() -> dict[str, tuple[ast.stmt, str]]:
    """Each definition and the comment or string that follows it, by `module:qualified.name`."""
    found: dict[str, tuple[ast.stmt, str]] = {}

    def visit(scope: ast.Module | ast.ClassDef, prefix: str, lines: list[str]) -> None:
        for node, after in itertools.pairwise([*scope.body, None]):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                name = node.name
            elif isinstance(node, ast.AnnAssign | ast.Assign):
                name = re.split("[: ]", ast.unparse(node))[0]
            else:
                continue
            remark = lines[(node.end_lineno or 1) - 1].partition("  # ")[2]
            if isinstance(after, ast.Expr) and isinstance(after.value, ast.Constant):
                remark = str(after.value.value)
            found.setdefault(prefix + name, (node, remark))
            if isinstance(node, ast.ClassDef):
                visit(node, f"{prefix}{name}.", lines)

    for path in sorted([*PACKAGE.rglob("*.py"), PACKAGE / "_native.pyi"]):
        parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
        source = path.read_text("utf-8")
        module = ".".join(parts).removesuffix(".__init__")
        visit(ast.parse(source), f"{module}:", source.splitlines())
    return found


def key_of(value: Any) -> str:
    """Some classes claim the module that exports them, so their own has to be found."""
    suffix = f":{value.__qualname__}"
    if (key := f"{value.__module__}{suffix}") in definitions():
        return key
    return next(
        key
        for key in definitions()
        if key.endswith(suffix)
        and getattr(sys.modules.get(key.removesuffix(suffix)), value.__qualname__, None) is value
    )


def parameters_of(node: ast.FunctionDef) -> str:
    arguments = ast.parse(ast.unparse(node.args).join(["def f(", "): ..."]))
    for each in ast.walk(arguments):
        if isinstance(each, ast.arg):
            each.annotation = None
    text = ast.unparse(arguments).removeprefix("def f(").rpartition("):")[0]
    return re.sub(r"^(self|cls)(, /)?(, |$)", "", text)


def type_of(annotation: ast.expr) -> str:
    return re.sub(r"\b_(?=[A-Z])", "", ast.unparse(annotation).replace("_native.", "headrace."))


def label_of(name: str, node: ast.stmt) -> str:
    if isinstance(node, ast.AnnAssign):
        return f"`{name}: {type_of(node.annotation)}`"
    if not isinstance(node, ast.FunctionDef):
        return f"`{name}`"
    result = type_of(node.returns) if node.returns else "None"
    decorators = " ".join(map(ast.unparse, node.decorator_list))
    if "property" in decorators:
        return f"`{name}: {result}`"
    is_shown = result != "None" and "contextmanager" not in decorators
    return f"`{name}({parameters_of(node)})`" + (f" → `{result}`" if is_shown else "")


def docstring_of(value: object) -> str:
    """With <br> between its paragraphs, and between the lines of those that are laid out."""
    paragraphs = (inspect.getdoc(value) or "").split("\n\n")
    parts = (re.split(r"\n(?! {8})", each) if "  " in each else [each] for each in paragraphs)
    return "<br>".join(map(prose, itertools.chain(*parts)))


def add_docstring(result: Page, name: str, text: str | None) -> None:
    for paragraph in paragraphs_of(inspect.cleandoc(result.require(name, text))):
        result.add(paragraph)


def members_of(bases: list[type]) -> Iterator[tuple[str, ast.stmt, str]]:
    seen = set()
    for base in bases:
        prefix = key_of(base) + "."
        for key, (node, remark) in definitions().items():
            name = key.removeprefix(prefix)
            if key.startswith(prefix) and "." not in name and name not in seen:
                seen.add(name)
                yield name, node, remark


def add_class(result: Page, name: str, cls: type, public: dict[int, str]) -> None:
    """Members come from the class and its private bases. A public base is only named."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("headrace")]
    own = [cls, *itertools.takewhile(lambda base: id(base) not in public, ours[1:])]
    members = list(members_of(own))
    signatures = [
        f"({parameters_of(node)})"
        for member, node, _ in members
        if member in ("__init__", "__new__") and isinstance(node, ast.FunctionDef)
    ]
    is_made_by_users = signatures and not signatures[0].startswith("(*")
    result.add(f"### `{name}{signatures[0] if is_made_by_users else ''}`")
    parents = [public[id(base)] for base in ours[len(own) : len(own) + 1]]
    parents += [base.__name__ for base in cls.__bases__ if base in EXCEPTIONS]
    if parents:
        result.add(f"Extends {' and '.join(f'`{parent}`' for parent in parents)}.")
    is_made_up = str(cls.__doc__).startswith(f"{name}(")  # as a named tuple's is
    add_docstring(result, name, None if is_made_up else cls.__doc__)

    rows, fields = [], []
    for member, node, remark in members:
        if member.startswith("_"):
            continue
        value = inspect.getattr_static(cls, member, None)
        is_attribute = inspect.isgetsetdescriptor(value) or isinstance(node, ast.FunctionDef)
        if is_attribute:
            text = result.require(f"{name}.{member}", docstring_of(getattr(cls, member)))
            is_static = isinstance(value, staticmethod | classmethod) or inspect.isbuiltin(
                getattr(cls, member)
            )
            rows.append((label_of(f"{name}.{member}" if is_static else member, node), text))
        elif remark:
            rows.append((label_of(member, node), prose(remark)))
        else:
            fields.append(label_of(member, node))
    result.table(rows)
    if fields:
        result.add(f"{'Also' if rows else 'It has'} {', '.join(fields)}.")


def identity(value: object) -> int:
    """A method is the same whatever it is bound to."""
    return id(getattr(value, "__func__", value))


def public_modules() -> Iterator[ModuleType]:
    yield headrace
    for _, name, _ in pkgutil.walk_packages(headrace.__path__, "headrace."):
        if "._" not in name:
            yield importlib.import_module(name)


def constant_of(module: ModuleType, name: str) -> tuple[ast.stmt, str]:
    pattern = rf"{re.escape(module.__name__)}[\w.]*:{name}"
    return next(found for key, found in definitions().items() if re.fullmatch(pattern, key))


def page() -> Page:
    result = Page("Python reference", INTRODUCTION)
    public: dict[int, str] = {}  # the first public name of each class and function
    # hal comes last, since it only repeats some of runtime's names.
    modules = sorted(public_modules(), key=lambda module: ".hal" in module.__name__)
    for module in modules:
        for name in module.__all__:
            public.setdefault(identity(getattr(module, name)), f"{module.__name__}.{name}")
    for module in modules:
        result.section(module.__name__)
        add_docstring(result, module.__name__, module.__doc__)
        rows, classes, aliases = [], [], []
        for name in module.__all__:
            value, full_name = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.ismodule(value):
                continue
            if not callable(value):
                node, remark = constant_of(module, name)
                rows.append((label_of(name, node), prose(result.require(full_name, remark))))
            elif public[identity(value)] != full_name:
                aliases.append(f"`{public[identity(value)]}`")
            elif inspect.isclass(value):
                classes.append((name, value))
            else:
                label = label_of(name, definitions()[key_of(value)][0])
                rows.append((label, result.require(full_name, docstring_of(value))))
        result.table(rows)
        if aliases:
            result.add(f"It also offers {', '.join(aliases)}.")
        for name, cls in classes:
            add_class(result, name, cls, public)
    return result
