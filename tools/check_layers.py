"""Check the structure of the C sources.

Usage: check_layers.py ROOT

- Includes, and uses of functions and variables, only point down the layers.
- A private header stays in its folder. A header is private if its name ends in "internal.h", if it
  has the comment "// Private to its folder.", or if it includes a private one.
- No more than three modules of the library form a cycle. A module is a .c file with the header of
  its name. It depends on another if it includes that one's header, or uses a function or a
  variable that the other defines, whichever header declares it.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# The folders of src/. Each may use itself and those before it.
LAYERS = [
    "base",
    "csv",
    "host",
    "plan",
    "observe",
    "device",
    "stream",
    "memory",
    "launch",
    "comm",
    "graph",
    "trace",
    "record",
    "replay",
    "analysis",
    "check",
]
LAYERS_FOR_BACK_ENDS = ["base", "host"]
# Any other back end is a plug-in, and sees no layer.
BUILT_IN = ["cpu", "gpu", "cuda", "hip", "opencl", "ascend", "paddle"]
VENDORS_OF_GPU = ["cuda", "hip"]

# These see the public headers and their own files only.
CLIENTS = ["bench", "conformance", "examples", "python"]

# The one exception to privacy, which lets a launch be queued without a call.
FRIENDS = {("src/launch/launch.c", "src/stream/submit_inline.h")}

LARGEST_CYCLE = 3
PRIVATE = "// Private to its folder."

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
COMMENT_OR_LITERAL = re.compile(r"""//.*|/\*(?s:.*?)\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""")
# These three count on clang-format, which indents all but what is at file scope.
DEFINITION = re.compile(r"^(?=\w)([^;{}#=]*?)(\w+)\((?:[^;{}()]|\([^()]*\))*\)\s*\{", re.MULTILINE)
VARIABLE = re.compile(
    r"^(?!static|typedef|extern)(?=\w)[^;{}#=()\n]*?(hr_\w+)(?:\[\w*\])?(?: =|;)", re.MULTILINE
)
PROTOTYPE = re.compile(r"^\w[^;{}#=]*\);|^extern [^;{}]*;", re.MULTILINE)
NAME = re.compile(r"(?<![\w.])(?<!->)\w+")  # but not a member's

Includes = dict[Path, dict[int, Path]]  # for each source, our headers by line number
Graph = dict[str, dict[str, str]]  # for each module, those that it depends on, and why


def part_of(path: Path) -> str:
    """Name the part that holds a file, such as "src/base", "backends/cpu" or "python"."""
    is_divided = path.parts[0] in ("src", "backends") and len(path.parts) > 2
    return "/".join(path.parts[: 2 if is_divided else 1])


def visible_from(part: str) -> set[str] | None:
    """Return the parts that `part` may include, or None if it has no place among the layers."""
    top, _, name = part.partition("/")
    layers = []
    if part == "backends":  # the list of the built-in ones
        return {part, "include", "src/base", *(f"backends/{name}" for name in BUILT_IN)}
    if top == "backends" and name in VENDORS_OF_GPU:
        return {part, *(visible_from("backends/gpu") or ())}
    if top == "backends" and name in BUILT_IN:
        layers = LAYERS_FOR_BACK_ENDS
    elif top == "src":
        if name not in LAYERS:
            return None
        layers = LAYERS[: LAYERS.index(name)]
    return {part, "include", *(f"src/{layer}" for layer in layers)}


def resolve(root: Path, source: Path, name: str) -> Path | None:
    """Find an included file under any search path that a build could give. None if not ours."""
    for folder in (source.parent, root / "include", root / "src", root / "backends", root):
        path = (folder / name).resolve()
        if path.is_file() and path.is_relative_to(root):
            return path.relative_to(root)
    return None


def read_includes(root: Path) -> Includes:
    includes: Includes = {}
    for top in ("include", "src", "backends", *CLIENTS):
        for source in sorted((root / top).rglob("*")):
            if source.suffix not in (".c", ".h", ".cpp"):
                continue
            found = includes[source.relative_to(root)] = {}
            for number, line in enumerate(source.read_text("utf-8").splitlines(), 1):
                if (match := INCLUDE.match(line)) and (target := resolve(root, source, match[1])):
                    found[number] = target
    return includes


def private_headers(root: Path, includes: Includes) -> set[Path]:
    private = {
        path
        for path in includes
        if path.name.endswith("internal.h") or PRIVATE in (root / path).read_text("utf-8")
    }
    while more := {path for path in includes if private & {*includes[path].values()}} - private:
        private |= more
    return private


def bad_includes(root: Path, includes: Includes) -> Iterator[str]:
    private = private_headers(root, includes)
    for path, targets in includes.items():
        part = part_of(path)
        visible = visible_from(part)
        if visible is None:
            yield f"{path}: {part} is not one of the layers"
            continue
        for number, target in targets.items():
            is_outsider = part_of(target) != part and (str(path), str(target)) not in FRIENDS
            if part_of(target) not in visible:
                yield f"{path}:{number}: {part} may not include {target}"
            elif target in private and is_outsider:
                yield f"{path}:{number}: {part} may not include {target}, which is private"


def module_of(path: Path) -> str:
    return str(path.with_suffix(""))


def dependencies(root: Path, includes: Includes) -> Graph:
    code = {
        path: COMMENT_OR_LITERAL.sub("", (root / path).read_text("utf-8"))
        for path in includes
        if path.parts[0] in ("src", "backends")
    }
    defined = {path: DEFINITION.findall(text) for path, text in code.items()}
    owners = {
        name: module_of(path)
        for path, functions in defined.items()
        for qualifiers, name in functions
        if path.suffix == ".c" and not re.search(r"\b(static|HR_INLINE)\b", qualifiers)
    }
    owners |= {
        name: module_of(path)
        for path, text in code.items()
        if path.suffix == ".c"
        for name in VARIABLE.findall(text)
    }
    graph: Graph = {module_of(path): {} for path in code}
    for path, text in code.items():
        names = set(NAME.findall(PROTOTYPE.sub("", text))) - {name for _, name in defined[path]}
        edges = [(owners[name], f"uses {name}") for name in sorted(names & owners.keys())]
        edges += [(module_of(each), f"includes {each.name}") for each in includes[path].values()]
        for other, reason in edges:
            if other in graph and other != module_of(path):
                graph[module_of(path)].setdefault(other, f"{path.name} {reason}")
    return graph


def bad_uses(graph: Graph) -> Iterator[str]:
    """Catch a layer that declares for itself what a higher one defines."""
    for module, edges in graph.items():
        part = part_of(Path(module))
        for other, reason in edges.items():
            theirs = part_of(Path(other))
            is_layer = part.startswith("src/") and theirs.startswith("src/")
            if is_layer and " uses " in reason and theirs not in (visible_from(part) or {theirs}):
                yield f"{module}: {part} may not use {other}: {reason}"


def reachable(graph: Graph, start: str) -> set[str]:
    found = {start}
    while more := {other for module in found for other in graph[module]} - found:
        found |= more
    return found


def large_cycles(graph: Graph) -> Iterator[str]:
    """Report each strongly connected component that is too large, with the edges inside it."""
    reach = {module: reachable(graph, module) for module in graph}
    cycles = {tuple(sorted(b for b in reach[a] if a in reach[b])) for a in graph}
    for cycle in sorted(cycle for cycle in cycles if len(cycle) > LARGEST_CYCLE):
        yield f"{len(cycle)} modules form a cycle, and at most {LARGEST_CYCLE} may:"
        for module in cycle:
            for other, reason in sorted(graph[module].items()):
                if other in cycle:
                    yield f"  {module} -> {other}: {reason}"


def violations(root: Path) -> Iterator[str]:
    includes = read_includes(root)
    graph = dependencies(root, includes)
    yield from bad_includes(root, includes)
    yield from bad_uses(graph)
    yield from large_cycles(graph)


if __name__ == "__main__":
    checkout = Path(sys.argv[1]).resolve()
    if not (checkout / "src").is_dir():
        sys.exit(f"{checkout} has no src folder")
    sys.exit("\n".join(violations(checkout)) or None)
