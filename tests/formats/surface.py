"""The public surface as text: Python names, event fields, commands and HTTP routes.

Annotations are left out, since each version of Python prints them in its own way.
"""

import dataclasses
import enum
import functools
import inspect
import typing

import typer
from pydantic import BaseModel

import reins
import reins.testing
from reins.application.reins import AsyncCalls
from reins.domain.events import RUN_EVENT_TYPES
from reins.integrations import django, llm, openai_agents, pydantic_ai
from reins.interfaces import web
from reins.interfaces.cli import command_table
from reins.interfaces.web import monitoring

_PROTOCOLS = ("__init__", "__enter__", "__aenter__")
_MADE_BY_REINS = (AsyncCalls, reins.Hold, reins.Message, reins.Workflow, reins.WorkflowRun)


def surface():
    sections = {
        "reins": _module(reins),
        "reins.Reins.aio": _methods("aio", AsyncCalls),
        "reins.testing": _module(reins.testing),
        "reins.interfaces.web": _module(web),
        "reins.integrations.django": _module(django),
        "reins.integrations.llm": _module(llm),
        "reins.integrations.openai_agents": _module(openai_agents),
        "reins.integrations.pydantic_ai": _module(pydantic_ai),
        "Events": _events(),
        "Command line": _commands("reins", typer.main.get_command(command_table.build())),
        "HTTP": _routes(),
    }
    return "\n".join(
        "".join(f"{line}\n" for line in (f"# {title}", *lines)) for title, lines in sections.items()
    )


def _module(module):
    for name in sorted(module.__all__):
        value = getattr(module, name)
        if inspect.isclass(value):
            yield from _class(name, value)
        else:
            yield _function(name, value) if callable(value) else f"{name} = {value!r}"


def _class(name, kind):
    if kind is pydantic_ai.ReinsDurability:  # The rest of it is for pydantic-ai to call.
        yield f"class {name}"
        yield _function(f"{name}.__init__", kind.__init__)
        return
    bases = [base.__name__ for base in kind.__bases__ if issubclass(base, BaseException)]
    yield f"class {name}({', '.join(bases)})".removesuffix("()")
    if issubclass(kind, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value!r}" for member in kind)
    yield from (f"{name}.{field}" for field in _fields(kind) if not field.startswith("_"))
    yield from _methods(name, kind)


def _fields(kind):
    if issubclass(kind, BaseModel):
        return [*kind.model_fields]
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return kind.__slots__ if kind is reins.Message else []


def _methods(owner, kind):
    members = {}
    for base in reversed(kind.__mro__):
        members |= vars(base) if base.__module__.startswith("reins.") else {}
    for name, member in sorted(members.items()):
        is_public = name in _PROTOCOLS or not name.startswith("_")
        is_ours_to_make = dataclasses.is_dataclass(kind) or kind in _MADE_BY_REINS
        if not is_public or (name == "__init__" and is_ours_to_make) or name in _fields(kind):
            continue
        if inspect.isfunction(member) or isinstance(member, classmethod | staticmethod):
            yield _function(f"{owner}.{name}", getattr(kind, name))
        elif isinstance(member, property | functools.cached_property):
            yield f"{owner}.{name}"


def _function(name, function):
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        bare = parameter.replace(annotation=parameter.empty)
        is_unpacked = typing.get_origin(parameter.annotation) is typing.Unpack
        options = typing.get_args(parameter.annotation)[0] if is_unpacked else None
        if typing.is_typeddict(options):
            named = {earlier.name for earlier in parameters}
            parameters += [
                inspect.Parameter(option, bare.KEYWORD_ONLY, default=...)
                for option in options.__annotations__
                if option not in named
            ]
        else:
            parameters.append(bare)
    signature = str(inspect.Signature(parameters)).replace("=Ellipsis", "=...")
    return f"{'async ' if inspect.iscoroutinefunction(function) else ''}{name}{signature}"


def _events():
    for name, kind in sorted(RUN_EVENT_TYPES.items()):
        fields = {
            n: f
            for n, f in kind.model_fields.items()
            if n not in reins.Event.model_fields and not f.exclude
        }
        yield f"{name}({', '.join(f.serialization_alias or n for n, f in fields.items())})"


def _commands(path, command):
    yield " ".join([path, *map(_parameter, command.params)])
    for name, inner in sorted(getattr(command, "commands", {}).items()):
        yield from _commands(f"{path} {name}", inner)


def _parameter(parameter):
    if parameter.param_type_name == "argument":
        text = parameter.name.upper()
    else:
        text = "|".join(parameter.opts + parameter.secondary_opts) + "=" * (not parameter.is_flag)
    return text if parameter.required else f"[{text}]"


def _routes():
    schema = web.asgi_app(reins.Reins("sqlite:///never-opened.db")).openapi()
    for path, operations in sorted(schema["paths"].items()):
        for method, operation in sorted(operations.items()):
            given = [f"{p['in']}:{p['name']}" for p in operation.get("parameters", [])]
            yield " ".join([method.upper(), path, *(p for p in given if not p.startswith("path:"))])
    for name, model in sorted(schema["components"]["schemas"].items()):
        yield f"{name}({', '.join(model.get('properties') or map(str, model.get('enum', ())))})"
    yield from sorted(f"{' '.join(sorted(r.methods))} {r.path}" for r in monitoring.router.routes)
