"""The public headers: a row for each contract, with the names that it covers.

A comment describes the declarations under it, as far as a blank line or one with a description of
its own.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from .page import ROOT, Page, paragraphs_of, prose

INTRODUCTION = """\
Every function, type and constant, with its contract. The headers also have the types of the
parameters, and a comment on each field. Include `<headrace/headrace.h>` and link with
`-lheadrace`; kernels include `kernel.h` instead, and back ends `backend.h`."""

PRIVATE = re.compile(r"(?!hr_|HR_).*|HR_API|HR_(BEGIN|END)_DECLS|\w+_")

# What the rules in headrace.h make it needless to say of each type.
CONVENTIONS = {
    r"hr_\w+_retain": "Adds a reference.",
    r"hr_\w+_release": "Gives it up, by the [rule of ownership](#headraceh).",
    r"hr_(stream|pool|module|kernel|graph|comm)_device": "The device that it belongs to.",
}


@dataclass
class Group:
    comment: str
    declarations: list[str] = field(default_factory=list)


def groups_in(text: str) -> Iterator[Group]:
    group, lines = Group(""), iter(text.splitlines())
    for line in lines:
        if not line or line.startswith("//"):
            if group.declarations or not line:
                yield group
                group = Group("")
            group.comment += line[2:]
        elif line.startswith("#define"):
            group.declarations.append(line.removesuffix("\\"))
            while line.endswith("\\"):
                line = next(lines)
        elif re.match(r"HR_API|typedef|struct|enum|static", line):
            while not is_complete(line):
                line += "\n" + next(lines)
            group.declarations.append(line)
    yield group


def code_of(declaration: str) -> str:
    return " ".join(re.sub(r"//.*", "", declaration).split())


def is_complete(declaration: str) -> bool:
    code = code_of(declaration)
    return code.count("{") == code.count("}") and code.endswith((";", "}"))


def label_of(declaration: str) -> str:
    """A name, and the names of any parameters."""
    code = code_of(declaration)
    if macro := re.match(r"#define (\w+(\(.*?\))?)", code):
        return macro[1]
    if code.startswith("enum"):
        return ", ".join(re.findall(r"[{,] (HR_\w+)", code))
    if kind := re.match(r"(?:typedef )?(?:struct|enum|union) (\w+)", code):
        return kind[1]
    if code.startswith("typedef"):
        return str(re.findall(r"\w+(?=\)\(|;)", code)[0])
    code = re.sub(r"\(\*(\w+)\)\(.*?\)", r"\1", code)  # a parameter that is a function
    name, parameters = re.findall(r"(\w+)\((.*?)\)", code)[0]
    names = re.findall(r"(\w+|\.\.\.)(?:\[\w*\])?(?:,|$)", parameters)
    return f"{name}({', '.join(each for each in names if each != 'void')})"


def own_description(name: str, declaration: str) -> str:
    """What a declaration says of itself: a comment at its end, or its members."""
    code = code_of(declaration)
    if remark := re.search(r"// (.*)\Z", declaration):
        return prose(remark[1][0].upper() + remark[1][1:]) + "."
    if values := re.findall(r"[{,] (HR_\w+)", code) if code.startswith("typedef enum") else []:
        return ", ".join(f"`{value}`" for value in values)
    if re.match(r"(typedef )?(struct|union) \w+ \{", code):
        body = re.sub(r"\(\*(\w+)\)\(.*?\);", r"\1;", code[: code.rindex("}")])
        return ", ".join(f"`{each}`" for each in re.findall(r"(\w+)(?:\[\w*\])?[,;]", body))
    return next((text for rule, text in CONVENTIONS.items() if re.fullmatch(rule, name)), "")


def rows_of(group: Group, headers: str, skipped: set[str]) -> dict[str, list[str]]:
    """The labels of a group's public declarations, by their description."""
    rows: dict[str, list[str]] = {}
    shared = prose(group.comment)
    for declaration in group.declarations:
        label = label_of(declaration)
        name = label.partition("(")[0]
        is_defined_later = "{" not in declaration and re.search(rf"\b{name} {{", headers)
        if PRIVATE.fullmatch(name) or name in skipped or is_defined_later:
            continue
        skipped.add(name)
        own = own_description(name, declaration)
        if "{" in declaration or ("//" in declaration and not rows):
            text = "<br>".join(filter(None, [shared, own]))
        elif own and rows:
            text, shared = own, ""
        else:
            text = shared or own
        rows.setdefault(text, []).append(f"`{label}`")
    return rows


def page() -> Page:
    result = Page("C reference", INTRODUCTION)
    folder = ROOT / "include" / "headrace"
    exported = set(re.findall(r"(hr_\w+);", (ROOT / "src" / "headrace.map").read_text("utf-8")))
    paths = sorted(folder.glob("*.h"), key=lambda path: (path.stem != "headrace", path))
    headers = "".join(path.read_text("utf-8") for path in paths)
    for path in paths:
        opening, body = path.read_text("utf-8").split("#ifndef", 1)
        result.section(path.name)
        for paragraph in paragraphs_of(re.sub(r"(?m)^// ?", "", opening)):
            result.add(paragraph)
        result.add(f"[Read the header.](../../{path.relative_to(ROOT)})")
        # kernel.h defines its macros once for each compiler, and describes them at its top.
        seen = set(re.findall(r"HR_\w+", opening)) if path.stem == "kernel" else set()
        result.table(
            ("<br>".join(labels), result.require(f"{path.name}: {', '.join(labels)}", text))
            for group in groups_in(body)
            for text, labels in rows_of(group, headers, seen).items()
        )
        exported -= seen
    result.problems += [f"{name} was not found in the headers" for name in sorted(exported)]
    return result
