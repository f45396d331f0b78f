"""What a program or plug-in has compiled into it, read from the headers' debug information."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from elftools.elf.elffile import ELFFile

# Like the structs that start with `struct_size`, these may gain fields, as their headers say.
GROWABLE = re.compile(
    r"hr_(block_info|check_operation|check_report|\w*command|device_properties|holdings"
    r"|kernel_info|native_call|observation|queue_desc|schedule\w+|share|step|tile|trace)"
)
POINTER = "pointer_to_"
CONSTANT = re.compile(r"\(?-?\d[\w <]*\)?")


def attribute(entry, name):
    found = entry.attributes.get(f"DW_AT_{name}")
    return found and (found.value.decode() if isinstance(found.value, bytes) else found.value)


def type_of(entry):
    return entry.get_DIE_from_attribute("DW_AT_type") if "DW_AT_type" in entry.attributes else None


def spell(entry):
    """A type, with each modifier after what it modifies."""
    if entry is None:
        return "void"
    if name := attribute(entry, "name"):
        return name
    inner, children = spell(type_of(entry)), list(entry.iter_children())
    match entry.tag.removeprefix("DW_TAG_"):
        case "pointer_type":
            return f"{inner}*"
        case "const_type":
            return f"{inner} const"
        case "array_type":
            counts = (attribute(c, "count") or attribute(c, "upper_bound") + 1 for c in children)
            return inner + "".join(f"[{count}]" for count in counts)
        case "subroutine_type":
            parameters = (spell(type_of(each)) if type_of(each) else "..." for each in children)
            return f"{inner} ({', '.join(parameters)})"
        case other:
            return other.removesuffix("_type")


def is_aggregate(entry):
    return entry is not None and entry.tag in ("DW_TAG_structure_type", "DW_TAG_union_type")


def fields(owner, entry, start=0):
    for member in entry.iter_children():
        name = ".".join(filter(None, (owner, attribute(member, "name"))))
        offset = start + (attribute(member, "data_member_location") or 0)
        if is_aggregate(type_of(member)) and not attribute(type_of(member), "name"):
            yield from fields(name, type_of(member), offset)
        else:
            yield name, f"{spell(type_of(member))} at {offset}"


def declared(entry):
    name = attribute(entry, "name") or ""
    if entry.tag == "DW_TAG_variable" and name.startswith(POINTER):
        yield name.removeprefix(POINTER), spell(type_of(type_of(entry)))
    elif entry.tag == "DW_TAG_enumeration_type":
        for each in entry.iter_children():
            if re.fullmatch(r"HR_\w+(?<!_COUNT)", attribute(each, "name")):
                yield attribute(each, "name"), str(attribute(each, "const_value"))
    elif name.startswith("hr_") and entry.tag == "DW_TAG_typedef":
        if (meaning := spell(type_of(entry))) != name:
            yield name, meaning
    elif name.startswith("hr_") and is_aggregate(entry) and entry.has_children:
        members = list(fields(name, entry))
        yield from members
        if members[0][0] != f"{name}.struct_size" and not GROWABLE.fullmatch(name):
            yield name, f"{attribute(entry, 'byte_size')} bytes"


def compile_c(source, include, *options):
    command = [*os.environ.get("CC", "cc").split(), f"-I{include}", *options, "-xc", "-"]
    return subprocess.check_output(command, input=source, text=True)


def facts(include, library):
    table = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
    yield from ((name, "exported") for name in re.findall(r" [TDBR] (hr_\w+)", table))

    headers = sorted(Path(include).rglob("*.h"))
    yield from ((str(path.relative_to(include)), "header") for path in headers)
    source = "".join(f'#include "{path}"\n' for path in headers)
    macros = compile_c(source, include, "-E", "-dM")
    for name, body in re.findall(r"^#define (HR_\w*[^\W_])\b ?(.*)", macros, re.MULTILINE):
        yield name, body if CONSTANT.fullmatch(body) else "macro"

    text = "".join(path.read_text("utf-8") for path in headers)
    for name in re.findall(r"^(?:HR_API|static inline)\b[^(;]*?(hr_\w+)\(", text, re.MULTILINE):
        source += f"__typeof__({name}) *{POINTER}{name};\n"
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "types.so"
        compile_c(
            source, include, "-g", "-fno-eliminate-unused-debug-types", "-shared", "-o", output
        )
        with output.open("rb") as file:
            for unit in ELFFile(file).get_dwarf_info().iter_CUs():
                for entry in unit.iter_DIEs():
                    yield from declared(entry) if entry.tag else ()
