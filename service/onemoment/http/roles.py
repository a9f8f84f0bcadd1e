"""What a route takes as arguments: who is calling, with the role that it needs, and the core.

    @router.post("/v1/things")
    async def make(who: Operator, core: TheCore) -> Response: ...

Every route must take one of Reader, Agent, Analyst, Operator or Anyone, or the app is not built.
"""

from typing import Annotated

from fastapi import Depends, FastAPI, Request
from fastapi.dependencies.models import Dependant
from fastapi.routing import iter_route_contexts

from onemoment.access.principal import ROLES, Principal, Role, forbidden
from onemoment.core import Core
from onemoment.http.call import SCOPE_KEY, Call


class Needs:
    """Admits these roles. With `whole`, only keys with no scope and no bound parameter."""

    def __init__(self, *roles: Role, whole: bool = False) -> None:
        self.roles = roles
        self.whole = whole

    async def __call__(self, request: Request) -> Principal:
        who = (await _call(request)).caller()
        if who.role not in self.roles:
            raise forbidden(who, f"use this route, which is for the {' or '.join(self.roles)} role")
        if self.whole and who.restricted:
            raise forbidden(who, "use this route, which reaches past its scope and bound parameters")
        return who


async def _call(request: Request) -> Call:
    call: Call = request.scope[SCOPE_KEY]
    return call


async def _anyone(request: Request) -> Principal | None:
    return (await _call(request)).principal


async def _core(request: Request) -> Core:
    core: Core = request.app.state.core
    return core


Anyone = Annotated[Principal | None, Depends(_anyone)]
Reader = Annotated[Principal, Depends(Needs(*ROLES))]
Agent = Annotated[Principal, Depends(Needs("agent", "operator"))]
Analyst = Annotated[Principal, Depends(Needs("analyst", "operator", whole=True))]
Operator = Annotated[Principal, Depends(Needs("operator", whole=True))]
TheCall = Annotated[Call, Depends(_call)]
TheCore = Annotated[Core, Depends(_core)]


def check_every_route_names_a_role(app: FastAPI) -> None:
    for route in iter_route_contexts(app.routes):
        if not _names_a_role(getattr(route, "dependant", None)):
            raise TypeError(f"The route {route.path} does not say who may call it. See {__name__}.")


def _names_a_role(dependant: Dependant | None) -> bool:
    if dependant is None:
        return False
    own = dependant.call is _anyone or isinstance(dependant.call, Needs)
    return own or any(map(_names_a_role, dependant.dependencies))
