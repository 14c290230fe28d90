"""The methods behind `login` and `logout`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from msgspec import Struct

from mcpd import paths
from mcpd.core.lifecycle import State
from mcpd.daemon.control.connection import Control, Named, method
from mcpd.daemon.servers.server import Server
from mcpd.daemon.upstream.http import upstream
from mcpd.oauth import live, store
from mcpd.wire.errors import McpdError

if TYPE_CHECKING:
    from mcpd.oauth.flow import Flow


class Begin(Named, kw_only=True):
    port: int = 0


class Finish(Struct):
    code: str
    verifier: str


# The login that each control connection has begun.
_begun: "WeakKeyDictionary[Control, tuple[Flow, Server, Begin]]" = WeakKeyDictionary()


def obstacles() -> Iterator[str]:
    """An upgrade waits for a login that a user is in the middle of."""
    for control, (_, server, _) in _begun.items():
        if not control.peer.is_closed:
            yield f"the login to {server.name}"


def _remote_server(control: Control, params: Named) -> Server:
    server = control.registry.get(params.name, params.cwd)
    if not server.settings.url:
        raise McpdError(f"{server.name} runs locally, and only a server with a url has a login")
    return server


def _failure(server: Server, error: McpdError) -> McpdError:
    return McpdError(server.secrets.mask(f"cannot log in to {server.name}: {error}"), error.reason)


@method("login/begin", Begin)
async def begin(control: Control, params: Begin) -> object:
    server = _remote_server(control, params)
    await upstream.load_libraries()
    from mcpd.oauth.account import LoginAccount
    from mcpd.oauth.flow import Flow

    try:
        recipe = server.recipe(control.instance(server, params))
        endpoint, _ = await upstream.prepare(recipe)
        state = server.state
        account = LoginAccount(state, endpoint, server.secrets, server.log.note)
        flow = Flow(account, endpoint, params.port)
        authorization = await flow.begin()
    except McpdError as error:
        raise _failure(server, error) from None
    if authorization:
        _begun[control] = flow, server, params
    else:
        await _put_to_use(control, server, params)
    return {"authorization": authorization}


@method("login/finish", Finish)
async def finish(control: Control, params: Finish) -> object:
    if control not in _begun:
        raise McpdError("login/finish must follow a login/begin on the same connection")
    flow, server, named = _begun.pop(control)
    try:
        warning = await flow.finish(params.code, params.verifier)
    except McpdError as error:
        raise _failure(server, error) from None
    await _put_to_use(control, server, named)
    return {"warning": warning} if warning else {}


async def _put_to_use(control: Control, server: Server, params: Named) -> None:
    """Sessions that are open take the new token as they are, so no call in flight is lost."""
    server.log.note("logged in")
    server.forget_cached()  # The lists may depend on the user and the scopes.
    if server.refusal_reason:
        return
    own = control.instance(server, params)
    for instance in list(server.instances):
        if instance is own or instance.lifecycle.state is State.FAILED:
            instance.start()
    try:
        await server.started([own])
    except McpdError as error:
        raise McpdError(f"logged in, but {error}", error.reason) from None


@method("login/forget", Named)
async def forget(control: Control, params: Named) -> object:
    """The tokens of an unsaved server outlive it, so a name that is unknown may have some."""
    registry, name = control.registry, paths.check_name(params.name)
    state = registry.state_folder
    if checkout := registry.projects.around(params.cwd):
        state = checkout.project.state_of(name, state)
    path, server = store.login_file(state, name), registry.visible(checkout).get(name)
    if not path.exists():
        server = _remote_server(control, params)
    if server and server.settings.url and (path.exists() or live.has_login(path)):
        # The sessions end first, since it takes the token to end one.
        for instance in list(server.instances):
            instance.stop()
        await server.stopped()
        server.forget_cached()
    return {"forgotten": live.forget(path)}
