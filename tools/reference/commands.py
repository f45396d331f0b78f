"""The `headrace` command, from its parser."""

import argparse

from headrace._cli import _make_parser

from .page import Page, prose

INTRODUCTION = """\
`headrace COMMAND --help` says the same. The exit status is 0, or 1 for a negative answer, or 2 for
bad input."""


def label_of(action: argparse.Action) -> str:
    value = action.metavar or action.dest.upper()
    if action.choices and not action.metavar:
        value = "{" + ",".join(map(str, action.choices)) + "}"
    if not action.option_strings:
        return {"?": f"[{value}]", "*": f"[{value}...]"}.get(str(action.nargs), str(value))
    return action.option_strings[-1] + ("" if action.nargs == 0 else f" {value}")


def page() -> Page:
    result = Page("Command reference", INTRODUCTION)
    [commands] = [a for a in _make_parser()._actions if isinstance(a, argparse._SubParsersAction)]
    for name, parser in commands.choices.items():
        result.section(f"headrace {name}")
        result.add(prose(result.require(f"headrace {name}", parser.description)))
        actions = [action for action in parser._actions if action.dest != "help"]
        rows = []
        for action in sorted(actions, key=lambda a: (bool(a.option_strings), a.dest == "json")):
            text = result.require(f"headrace {name} {label_of(action)}", action.help)
            rows.append((f"`{label_of(action)}`", prose(text % vars(action))))
        result.table(rows, header="argument")
    return result
