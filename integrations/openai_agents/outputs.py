"""A tool's output as plain data, which the SDK treats just as it would the output itself."""

from contextlib import suppress
from typing import Any

from agents import Agent, AgentOutputSchema, ToolOutputFileContent, ToolOutputImage, ToolOutputText
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

_STRUCTURED = ToolOutputText | ToolOutputImage | ToolOutputFileContent
_FINAL = "reins.final_output"


def final_type(agent: Agent[Any]) -> Any:
    """The agent's `output_type`, if a tool's output can be the agent's own. Otherwise None."""
    kind = None if agent.tool_use_behavior == "run_llm_again" else agent.output_type
    return kind.output_type if isinstance(kind, AgentOutputSchema) else kind


def stored(output: object, final: Any, *, has_schema: bool) -> Any:
    if _is_plain(output):
        return output
    if final is not None:
        with suppress(TypeError, ValueError):
            adapter = TypeAdapter(final)
            adapter.validate_python(output, strict=True)
            return {_FINAL: adapter.dump_json(output, by_alias=True, round_trip=True).decode()}
    if has_schema:
        return to_jsonable_python(output)
    parts = output if isinstance(output, list | tuple) else [output]
    if any(isinstance(part, _STRUCTURED) for part in parts):
        return to_jsonable_python(output, exclude_none=True, fallback=str)
    return str(output)


def restored(data: Any, final: Any) -> Any:
    is_final = final is not None and isinstance(data, dict) and _FINAL in data
    return TypeAdapter(final).validate_json(data[_FINAL]) if is_final else data


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_plain(inner) for key, inner in value.items())
    if type(value) is list:
        return all(map(_is_plain, value))
    return value is None or type(value) in (str, int, float, bool)
