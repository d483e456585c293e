"""What the client told the agent about the whole connection. It can hold secrets, so it stays in memory."""

import re
from dataclasses import dataclass

from idleness.values import digest
from idleness_adapters.acp import methods
from idleness_adapters.acp.conversation.aliases import Aliases
from idleness_adapters.acp.jsonrpc import Id, Json, number, part, text
from idleness_adapters.acp.track import bounded

LOGIN = "login"
_UNATTENDED = re.compile("key|gateway", re.IGNORECASE)
_TRACING = ("traceparent", "tracestate", "baggage")


@dataclass(frozen=True, slots=True)
class SetupRequest:
    """A request that each new process must be sent."""

    method: str
    params: Json


class Setup:
    def __init__(self) -> None:
        self.greeting: Json | None = None
        """The client's `initialize`, once it has been accepted."""
        self.greeting_is_partial = False
        """It was saved, and so lacks whatever could be secret."""
        self.welcome: Json = {}
        """The agent's answer to it."""
        self.example_id: Id = 0
        self.version = 1
        self.closes = False
        """It can close a session, and reopen it."""
        self.agent_name = ""
        self.reopens_by: tuple[str, ...] = ()
        self.subscriptions: dict[str, SetupRequest] = {}
        """By the id that the client knows."""
        self.subscription_ids = Aliases("subscriptionId")
        self.owed: dict[str, SetupRequest] = {}
        """The logins and providers that the running process has yet to be given, by subject and in order."""
        self.login_by: str | None = None
        """After a logout: the only client whose login may be recalled, or "" while there is none."""
        self._steps: dict[str, SetupRequest] = {}
        self._withheld: SetupRequest | None = None

    @property
    def takes_notices(self) -> bool:
        offered = part(self.greeting, "clientCapabilities") or part(self.greeting, "capabilities")
        return part(offered, "session").get("notices") not in (None, False)

    def greeted(self, id: Id, params: Json, result: Json) -> None:
        self.greeting, self.example_id, self.version = params, id, version_in(result)
        self.read_abilities(result)

    def read_abilities(self, result: Json) -> None:
        """From each new process, which may be another version of the agent."""
        self.welcome = result
        self.agent_name = text(part(result, "agentInfo") or part(result, "info"), "name") or ""
        abilities = part(result, "agentCapabilities")
        resumes = part(abilities, "sessionCapabilities").get("resume") not in (None, False)
        offered = {methods.RESUME: resumes or self.version > 1, methods.LOAD: abilities.get("loadSession")}
        self.reopens_by = tuple(method for method, is_offered in offered.items() if is_offered is True)
        closes = part(abilities, "sessionCapabilities").get("close") not in (None, False)
        self.closes = bool(self.reopens_by) and (closes or self.version > 1)

    def accepted(self, method: str, params: Json, result: Json) -> None:
        """The agent has granted a request, which may be one to repeat."""
        if subject := subject_of(method, params):
            self.forget(subject)
            if not methods.is_logout(method):
                self._steps[subject] = SetupRequest(method, params)
        elif methods.verb(method) == "subscribe":
            id = text(result, "subscriptionId") or _unnamed(method, params)
            self.subscriptions[id] = SetupRequest(method, params)
            bounded(self.subscriptions)
        elif methods.verb(method) == "unsubscribe":
            self.subscriptions.pop(id := text(params, "subscriptionId") or _unnamed(method, params), None)
            self.subscription_ids.remove(id)

    def recall(self, method: str, params: Json, client: str) -> None:
        """A login or a provider that an earlier proxy's agent was given, and that ours has not been."""
        subject = subject_of(method, params)
        is_over = methods.is_logout(method) or (subject == LOGIN and self.login_by not in (None, client))
        if subject and subject not in self._steps and self.greeting is not None and not is_over:
            step = self._steps[subject] = SetupRequest(method, params)
            if subject == LOGIN and _may_need_a_person(params):
                self._withheld = step
            else:
                self.owed[subject] = step

    def log_out(self) -> None:
        self.forget(LOGIN)
        self.login_by = ""

    def forget(self, subject: str) -> None:
        self._steps.pop(subject, None)
        self.owed.pop(subject, None)
        if subject == LOGIN:
            self._withheld = None

    def agent_ended(self) -> None:
        self.owed = dict(self._steps)
        login = self.owed.get(LOGIN)
        self._withheld = self.owed.pop(LOGIN) if login and _may_need_a_person(login.params) else None

    def login_demanded(self) -> bool:
        """The agent wants a login. Say whether one was being withheld, which is then owed."""
        withheld, self._withheld = self._withheld, None
        if withheld:
            self.owed[LOGIN] = withheld
        return withheld is not None


def version_in(greeting: Json) -> int:
    return number(greeting, "protocolVersion") or 1


def subject_of(method: str, params: Json) -> str | None:
    """A request replaces the last one with the same subject."""
    if methods.is_login(method) or methods.is_logout(method):
        return LOGIN
    if method in ("providers/set", "providers/disable"):
        return f"provider {params.get('providerId', params.get('id'))}"
    return None


def untraced(params: Json) -> Json:
    """Without the fields that differ from one sending of a request to the next."""
    meta = {name: value for name, value in part(params, "_meta").items() if name not in _TRACING}
    return {name: value for name, value in {**params, "_meta": meta}.items() if name != "_meta" or meta}


def _may_need_a_person(login: Json) -> bool:
    """One that brings no key or gateway may open a browser, and agents keep what it gives them."""
    return untraced(login).keys() <= {"methodId"} and not _UNATTENDED.search(text(login, "methodId") or "")


def _unnamed(method: str, params: Json) -> str:
    """For a subscription that gets no id, and is ended by naming its subject again."""
    return digest(method.rpartition("/")[0], sorted(untraced(params).items()))
