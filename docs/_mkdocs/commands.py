"""Fill in docs/commands.md from the dataclasses that the command line is parsed into."""

import ast
import inspect
import types
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal, Union, get_args, get_origin

from tgx.cli import operator
from tgx.cli.classify import Classify
from tgx.cli.command import Command, Training
from tgx.cli.entry import COMMANDS
from tgx.tasks.fields.settings import RECIPES
from tgx.tasks.nodes.settings import DEFAULTS

MARK = "<!-- The commands go here -->"
VALUES = {int: "N", float: "NUMBER", Path: "PATH"}
LAYOUTS = {"1d": "1D grid", "2d": "2D grid", "scattered": "Scattered points"}


def on_page_markdown(markdown, **_):
    return markdown.replace(MARK, reference()) if MARK in markdown else markdown


def commands():
    for name, command in COMMANDS.items():
        if issubclass(command, Command):
            yield f"tgx {name}", command
        else:
            (choice,) = fields(command)
            yield from ((f"tgx {name} {each.__name__.lower()}", each) for each in get_args(bare(choice.type)))


def reference():
    shared = {field.name for field in fields(Training)}
    parts = ["## Flags of every command", flags(Command), "The commands that train also take these:"]
    parts.append(flags(Training, without={field.name for field in fields(Command)}))
    for name, command in commands():
        parts += [f"## {name}", inspect.getdoc(command), flags(command, without=shared)]
        if command is Classify:
            parts += ["### Each model's defaults", "A model refuses a flag whose cell is empty."]
            parts.append(defaults(DEFAULTS, "from the data"))
        elif command is operator.Train:
            columns = {title: RECIPES["tuned"][layout] for layout, title in LAYOUTS.items()}
            parts += [
                "### The recipes",
                "The first three columns are the recipe `tuned`. It augments only the "
                "grids of `--problem`. A grid's default leaf is the one nearest 4.5 that fits.",
            ]
            parts.append(defaults(columns | {"`paper`": RECIPES["paper"]["1d"]}))
    return "\n\n".join(parts)


def flags(command, without=()):
    rows = [*flag_rows(command, without)]
    return table(["Flag", "Meaning"], rows) if rows else ""


def flag_rows(command, without):
    for field in fields(command):
        if is_dataclass(kind := bare(field.type)):
            yield from flag_rows(kind, without)
        elif field.name not in without:
            yield usage(field, kind), meaning(field, kind, descriptions(command)[field.name])


def usage(field, kind):
    name, marks = flag(field.name), repr(field.type)
    given = [mark.metavar for mark in get_args(field.type) if isinstance(getattr(mark, "metavar", None), str)]
    if "Positional" in marks:
        return f"`{given[0]}`"
    if kind is bool:
        return f"`{name}`" if field.default is False else f"`{name}`, `--no-{name[2:]}`"
    value = given[0] if given and "{" not in given[0] else VALUES.get(kind, "NAME")
    return f"`{name} {value}`"


def meaning(field, kind, text):
    listed = [mark.metavar for mark in get_args(field.type) if "{" in str(getattr(mark, "metavar", ""))]
    choices = get_args(kind) if get_origin(kind) is Literal else listed and listed[0][1:-1].split(",")
    if choices:
        text = f"One of {', '.join(f'`{choice}`' for choice in choices)}. {text}"
    if field.default not in (None, MISSING) and field.default is not False:
        text += f" By default `{cell(field.default)}`."
    return text


def bare(kind):
    """The type without its annotations, and without None."""
    if get_origin(kind) is Annotated:
        return bare(get_args(kind)[0])
    if get_origin(kind) in (Union, types.UnionType) and type(None) in get_args(kind):
        return bare(get_args(kind)[0])
    return kind


@cache
def descriptions(command):
    """The string below each field, which is its help."""
    body = ast.parse(inspect.getsource(command)).body[0].body
    return {
        field.target.id: " ".join(text.value.value.split())
        for field, text in pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def defaults(columns, unset=""):
    names = dict.fromkeys(name for column in columns.values() for name in column)
    rows = [
        (f"`{flag(name)}`", *(cell(each.get(name, ""), unset) for each in columns.values())) for name in names
    ]
    return table(["Flag", *columns], rows)


def flag(name):
    return f"--{name.replace('_', '-')}"


def cell(value, unset=""):
    if isinstance(value, bool):
        return "on" if value else "off"
    return unset if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def table(header, rows):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])
