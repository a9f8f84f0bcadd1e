"""A scripted agent: it makes the calls that a model would make, with no model."""

from typing import Any

from onemoment import exact_json
from onemoment.core import Attempt, Caller, Core, Freshness, Read

Json = dict[str, Any]

_AS_IS = Freshness()


class ScriptedAgent:
    def __init__(self, core: Core, name: str) -> None:
        self._core = core
        self._caller = Caller(name)

    async def read(self, context: str, freshness: Freshness = _AS_IS, **params: object) -> Json:
        return dict(exact_json.loads(await self._core.read(self._caller, Read(context, params), freshness)))

    async def act(self, action: str, context: Json, **params: object) -> Json:
        attempt = Attempt(action, context["receipt"], params)
        return dict(exact_json.loads(await self._core.act(self._caller, attempt)))
