"""Describes what Lull offers to programs, extensions and scripts, and finds what a later version breaks of that.

To freeze a release, run this file with that release installed:

    python tests/support/surface.py > tests/released/surface-v2.json
"""

import ast
import asyncio
import dataclasses
import inspect
import json
import re
import subprocess
import sys
import textwrap
import typing

import lull
import lull.testing

EXT_ACTIONS = ("list", "new", "install", "remove", "enable", "disable", "check")
COMMANDS = ("", "sessions", "export", "doctor", *(f"ext {action}" for action in EXT_ACTIONS))
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
VARIADIC = ("VAR_POSITIONAL", "VAR_KEYWORD")


def python_names():
    """Each public name and each public member of a class, with what callers can rely on."""
    names = {}
    for module in (lull, lull.testing):
        for name in module.__all__:
            _describe(f"{module.__name__}.{name}", getattr(module, name), names)
    _describe("pi.events", typing.get_type_hints(lull.ExtensionAPI.events.func)["return"], names)
    return names


def events():
    """The fields of each event, by its name in `pi.on` and in the JSON stream."""
    found = {}
    for name in lull.__all__:
        value = getattr(lull, name)
        if isinstance(value, type) and issubclass(value, lull.Event) and value not in (lull.Event, lull.Notice):
            found[value.type] = [field.name for field in dataclasses.fields(value) if not field.name.startswith("_")]
    return found


def flags(command):
    """The flags in a command's help. One that takes a value ends in `=`, and is repeated with each of its choices."""
    argv = [sys.executable, "-m", "lull", *command.split(), "--help"]
    text = subprocess.run(argv, capture_output=True, text=True, check=True).stdout
    found = set()
    for usage in re.findall(r"(?m)^  (-\S+(?: \S+)*)", text):
        value = re.search(r" ([^-]\S*)$", usage)
        for flag in re.findall(r"(?:^| )(--?[a-z][\w-]*)", usage):
            found.add(f"{flag}=" if value else flag)
            if value and value[1].islower():
                found.update(f"{flag}={choice}" for choice in re.findall(r"[\w-]+", value[1]))
    return sorted(found)


async def commands_and_tools():
    """The slash commands, and the tools with their arguments, of a session with the bundled extensions."""
    async with lull.testing.open_agent(discover_extensions=True) as agent:
        await agent.prompt("hello")
        found = [f"/{command.name}" for command in agent.session.commands()]
        for tool in agent.pi.tools():
            found.append(tool.name)
            found += [f"{tool.name}({argument})" for argument in tool.schema.get("properties", {})]
    return sorted(found)


def breaks(released, current):
    """A line for each way in which code written for the `released` names would fail with the `current` ones."""
    problems = []
    for name, old in released.items():
        new = current.get(name)
        if new is None:
            problems.append(f"{name} is gone")
            continue
        for key in ("bases", "choices"):
            problems += [f"{name} has lost {item}" for item in old.get(key, []) if item not in new.get(key, [])]
        if old.get("settable") and not new.get("settable"):
            problems.append(f"{name} can no longer be set")
        if old["kind"] != new["kind"]:
            problems.append(f"{name} was {old['kind']} and is {new['kind']}")
        elif "parameters" in old:
            problems += [f"{name}: {cause}" for cause in _call_breaks(old["parameters"], new.get("parameters", []))]
    return problems


def _call_breaks(old, new):
    new_by_name = {parameter["name"]: parameter for parameter in new}
    for position, parameter in enumerate(old):
        name = parameter["name"]
        if parameter["kind"] in VARIADIC:
            if parameter["kind"] not in [other["kind"] for other in new]:
                yield f"*{name} is gone"
            continue
        successor = new_by_name.get(name)
        if parameter["kind"] == "POSITIONAL_ONLY" and position < len(new):
            successor = new[position]
        if successor is None:
            yield f"{name} is gone"
        elif parameter["kind"] in POSITIONAL and (
            successor["kind"] not in POSITIONAL or new.index(successor) != position
        ):
            yield f"{name} has moved"
        elif "default" in parameter and successor.get("default") != parameter["default"]:
            yield f"the default of {name} has changed"
    old_names = {parameter["name"] for parameter in old}
    for parameter in new:
        required = "default" not in parameter and parameter["kind"] not in VARIADIC
        if required and parameter["name"] not in old_names:
            yield f"{parameter['name']} is new and required"


def _describe(name, value, names):
    if isinstance(value, type):
        _describe_class(name, value, names)
    elif typing.get_origin(value) is typing.Literal:
        names[name] = {"kind": "a value", "choices": list(typing.get_args(value))}
    elif inspect.isfunction(value):
        names[name] = _function(value)
    else:
        names[name] = {"kind": "a value"}


def _describe_class(name, cls, names):
    own_classes = [base for base in cls.__mro__ if base.__module__.startswith("lull")]
    bases = [base.__name__ for base in cls.__mro__[1:] if base not in own_classes or base.__name__ in lull.__all__]
    names[name] = {"kind": "a class", "bases": [base for base in bases if base not in ("object", "Generic")]}
    if _is_made_by_callers(cls):
        names[name]["parameters"] = _parameters(cls)
    for base in reversed(own_classes):
        members = dict.fromkeys([*inspect.get_annotations(base), *_set_in_init(base)]) | dict(vars(base))
        for member, value in members.items():
            if not member.startswith("_") or member in ("__aiter__", "__aenter__", "__enter__", "__await__"):
                names[f"{name}.{member}"] = _member(value)


def _is_made_by_callers(cls):
    """Contexts, sessions and handles are made by Lull, so their constructors are no part of the promise."""
    if dataclasses.is_dataclass(cls):
        return not any(field.name.startswith("_") and field.init for field in dataclasses.fields(cls))
    return cls.__name__ in ("ProviderError", "ScriptedDialogs", "ScriptedModel")


def _set_in_init(cls):
    if dataclasses.is_dataclass(cls) or not inspect.isfunction(vars(cls).get("__init__")):
        return []
    tree = ast.parse(textwrap.dedent(inspect.getsource(cls.__init__)))
    targets = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)]
    return [target.attr for target in targets if ast.unparse(target.value) == "self"]


def _member(value):
    if isinstance(value, staticmethod | classmethod):
        value = value.__func__
    if inspect.isfunction(value):
        return _function(value)
    if isinstance(value, property):
        return {"kind": "a value", "settable": True} if value.fset else {"kind": "a value"}
    return {"kind": "a value"}


def _function(function):
    returns = str(inspect.signature(function).return_annotation)
    awaitable = inspect.iscoroutinefunction(inspect.unwrap(function)) or re.match(
        r"[\w.]*(Awaitable|Coroutine)", returns
    )
    return {"kind": "async" if awaitable else "a function", "parameters": _parameters(function)}


def _parameters(function):
    described = []
    for parameter in inspect.signature(function).parameters.values():
        one = {"name": parameter.name, "kind": parameter.kind.name}
        if parameter.default is not parameter.empty:
            is_plain = isinstance(parameter.default, str | int | float | tuple | None)
            one["default"] = repr(parameter.default) if is_plain else "..."
        described.append(one)
    return described


if __name__ == "__main__":
    surface = {
        "python": python_names(),
        "events": events(),
        "flags": {command: flags(command) for command in COMMANDS},
        "session": dict.fromkeys(asyncio.run(commands_and_tools()), True),
    }
    sections = []
    for section, members in surface.items():
        lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in sorted(members.items()))
        sections.append(f"{json.dumps(section)}: {{\n{lines}\n}}")
    print("{\n" + ",\n".join(sections) + "\n}")
