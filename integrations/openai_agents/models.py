"""A model whose requests are steps."""

from collections.abc import AsyncIterator
from typing import Any

import openai
from agents import AgentsException, ItemHelpers, Model, ModelBehaviorError, ModelResponse, Usage
from agents.usage import deserialize_usage, serialize_usage
from openai.types.responses import Response, ResponseCompletedEvent

from reins import CallRefusedError

from ..agent_steps import steps
from ..agent_steps.steps import Call
from .settings import Settings
from .traces import traced

_KEPT_AS_THEY_ARE = ("response_id", "request_id", "raw_usage", "checkpoint_reason", "end_turn")


def is_final(error: Exception) -> bool:
    if isinstance(error, openai.APIStatusError):
        return steps.is_rejection(error.status_code)
    return isinstance(error, AgentsException)


class DurableModel(Model):
    def __init__(self, model: Model, agent: str, settings: Settings) -> None:
        self._model = model
        self._agent = agent
        self._settings = settings

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_model"), name)

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        return await self._request(args, kwargs, is_streamed=self._settings.stream)

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        """The text goes to the run's stream as it comes. The workflow gets only the end."""
        whole = await self._request(args, kwargs, is_streamed=True)
        usage = serialize_usage(whole.usage)
        usage |= {name: usage[name][0] for name in usage if name.endswith("_details")}
        response = Response.construct(id=whole.response_id, output=whole.output, usage=usage)
        yield ResponseCompletedEvent(
            type="response.completed", response=response, sequence_number=0
        )

    async def _request(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], *, is_streamed: bool
    ) -> ModelResponse:
        model, settings = self._model, self._settings
        name = str(getattr(model, "model", type(model).__name__))
        client = getattr(model, "_client", None)
        settings.check_metering(self._agent, name, client)

        @traced
        async def body() -> dict[str, Any]:
            # The hosted multi-agent model has one too, and is no `OpenAIResponsesWSModel`.
            if hasattr(model, "_prepare_websocket_request") and steps.is_metered(client):
                raise CallRefusedError(
                    f"The model {name!r} of the agent {self._agent!r} uses a WebSocket, which "
                    "would go round its metered client. Use OpenAIResponsesModel, or a provider "
                    "with use_responses_websocket=False."
                )
            if is_streamed:
                return _stored(await _emitted(model.stream_response(*args, **kwargs)))
            response = await model.get_response(*args, **kwargs)
            for item in response.output:
                steps.emit(ItemHelpers.extract_text(item) or "")
            return _stored(response)

        def given() -> object:
            return args[:2], kwargs.get("system_instructions"), kwargs.get("input")

        call = Call(f"{self._agent}.model", body, is_final, settings.model_options, given=given)
        return _restored(await call.result())


async def _emitted(events: AsyncIterator[Any]) -> ModelResponse:
    whole, last, items = None, "nothing", []
    async for event in events:
        if (last := event.type) == "response.output_text.delta":
            steps.emit(event.delta)
        elif last == "response.output_item.done":
            items.append(event.item)
        elif last == "response.completed":
            whole = event.response
    if whole is None:
        kind = ModelBehaviorError if last == "response.incomplete" else ConnectionError
        raise kind(f"The model's stream ended with {last}, and no complete response.")
    counts = whole.usage.model_dump() if whole.usage else {}
    usage: Usage = deserialize_usage(counts | {"requests": 1})
    return ModelResponse(whole.output or items, usage, whole.id)


def _stored(response: ModelResponse) -> dict[str, Any]:
    output = [
        item.model_dump(mode="json", by_alias=True, exclude_unset=True) for item in response.output
    ]
    kept = {name: getattr(response, name, None) for name in _KEPT_AS_THEY_ARE}
    kept = {name: value for name, value in kept.items() if value is not None}
    return {"output": output, "usage": serialize_usage(response.usage), **kept}


def _restored(stored: dict[str, Any]) -> ModelResponse:
    """Without validation, as the `openai` package reads a response: providers differ in details."""
    kept = {name: stored[name] for name in _KEPT_AS_THEY_ARE if name in stored}
    output = Response.construct(output=stored["output"]).output
    return ModelResponse(output, deserialize_usage(stored["usage"]), **{"response_id": None} | kept)
