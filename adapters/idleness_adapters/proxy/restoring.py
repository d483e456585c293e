"""Bringing a new agent process to where its predecessor stood, and checking that it got there."""

from contextlib import suppress
from typing import Any

from idleness import Clock
from idleness.durations import SECOND, Instant
from idleness_adapters.acp import methods
from idleness_adapters.acp.conversation.choices import Setting, narrows
from idleness_adapters.acp.conversation.conversation import Conversation
from idleness_adapters.acp.conversation.notices import present_choices
from idleness_adapters.acp.conversation.sessions import History, SessionState, Stage
from idleness_adapters.acp.conversation.setup import LOGIN, version_in
from idleness_adapters.acp.conversation.transcript import Reopening
from idleness_adapters.acp.dialects import Cleared, greeting_with_opt_ins
from idleness_adapters.acp.frames import encode
from idleness_adapters.acp.jsonrpc import AUTH_REQUIRED, Json, text
from idleness_adapters.proxy.agent import Agent, Declined
from idleness_adapters.proxy.ports import Link

_QUIET_IF_WHOLE, _QUIET_OTHERWISE = 20, SECOND
"""How long without history until a replay is taken to be over. Nothing marks its end."""


class Restorer:
    """Each method raises `Declined` if the agent will not have it, with a way out in the message."""

    def __init__(self, agent: Agent, client: Link, conversation: Conversation, clock: Clock) -> None:
        self._agent, self._client, self._conversation, self._clock = agent, client, conversation, clock
        self._setup = conversation.setup
        self._subscribed = False

    async def greet(self) -> None:
        setup = self._setup
        if setup.greeting is None:
            self._subscribed = True
            return  # The client is about to.
        result = await self._agent.call(methods.INITIALIZE, greeting_with_opt_ins(setup.greeting))
        if (version := version_in(result)) != setup.version:
            raise Declined(
                f"the agent now speaks ACP v{version}, and the client v{setup.version}: restart it from"
                f" the client"
            )
        setup.read_abilities(result)

    async def set_up(self, *, but: str | None = None) -> None:
        """Logins, providers and subscriptions. The client is about to replace the subject `but`."""
        for subject, step in list(self._setup.owed.items()):
            try:
                if subject != but:
                    await self._agent.call(step.method, step.params)
                    self._setup.owed.pop(subject, None)
            except Declined as declined:
                way_out = "log in again" if subject == LOGIN else f"set or disable {subject} again"
                raise Declined(f"{declined}; {way_out}", declined.code) from None
        if not self._subscribed:
            await self._subscribe(None)
            self._subscribed = True

    async def reopen(self, session: SessionState) -> None:
        """A choice that the session needs, and that is not back, stays in `session.choices.owed`."""
        if session.unnamed and session.cleared_in:
            await self._find_cleared(session, *session.cleared_in)
        reopening = self._conversation.begin_reopening(session) if session.stage is Stage.DORMANT else None
        try:
            if reopening:
                session.choices.lost()
                session.choices.reopened(await self._open(session, reopening))
            session.stage = Stage.RESTORING
            await self._restore_choices(session)
            if reopening:
                await self._subscribe(session.id)
        finally:
            if session.stage is Stage.RESTORING:
                session.stage = Stage.OPEN
            if reopening:
                reopening.done(self._clock.now())

    async def _find_cleared(self, session: SessionState, since: Instant, until: Instant) -> None:
        conversation, choices, session.cleared_in = self._conversation, session.choices, None
        facts = (
            conversation.aliases.agent_id(session.id),
            text(session.params, "cwd"),
            choices.values.get(choices.model),
        )
        with suppress(Declined):
            if id := await conversation.quirks.find_cleared(Cleared(*facts, since, until), self._agent.call):
                conversation.named(session, id)

    async def _open(self, session: SessionState, reopening: Reopening) -> Json:
        params = self._conversation.quirks.opt_in(session.reopening_params)
        if session.history > History.NONE:
            try:
                return await self._bring_back(session, params, reopening)
            except Declined as declined:
                if session.history is History.TURNS or declined.code == AUTH_REQUIRED:
                    way_out = "try again, or start a new thread"
                    raise Declined(
                        f"this thread cannot be reopened: {declined}; {way_out}", declined.code
                    ) from None
        result = await self._call(methods.NEW, params)
        if session.history is History.UNSURE:
            session.tell("The agent had not stored this thread, so it begins anew from here.")
        session.start_afresh(History.NONE)
        self._conversation.reopened_as(session, text(result, "sessionId") or session.id)
        return result

    async def _bring_back(self, session: SessionState, params: Json, reopening: Reopening) -> Json:
        quirks, asked_for = self._conversation.quirks, self._conversation.stored_id(session)
        method, result = await self._resume_or_load({**params, "sessionId": asked_for})
        replays = method == methods.LOAD or quirks.resume_replays or not reopening.empty
        if replays:
            await self._wait_for_replay(reopening)
        given = quirks.conversation_id(result) or text(result, "sessionId") or asked_for
        if given != asked_for:
            self._conversation.reopened_as(session, given)
        if session.history is not History.TURNS:
            return result
        if reopening.empty and (given != asked_for or (replays and session.transcript.prompts)):
            session.tell(
                "The agent could not find this conversation after its sleep, and remembers none of it."
            )
            session.start_afresh(History.LOCAL)
        elif replays and reopening.stale:
            session.tell("After its sleep the agent seems to lack the latest part of this conversation.")
        return result

    async def _resume_or_load(self, params: Json) -> tuple[str, Json]:
        failure = Declined("the agent no longer offers to resume or load a session")
        for method in self._setup.reopens_by:
            try:
                return method, await self._call(method, params)
            except Declined as declined:
                failure = failure if failure.code == AUTH_REQUIRED else declined
        raise failure

    async def _wait_for_replay(self, reopening: Reopening) -> None:
        quiet = 0
        while quiet < (_QUIET_IF_WHOLE if reopening.whole else _QUIET_OTHERWISE):
            seen = reopening.updates
            await self._clock.sleep(_QUIET_IF_WHOLE)
            self._agent.check("its replay")
            quiet = quiet + _QUIET_IF_WHOLE if seen == reopening.updates else 0

    async def _restore_choices(self, session: SessionState) -> None:
        choices, quirks, mode = session.choices, self._conversation.quirks, session.choices.mode
        kept = quirks.keeps_mode and session.history > History.NONE and mode in choices.owed
        if kept and not narrows(choices.owed[mode], choices.values.get(mode), quirks.modes):
            choices.values[mode] = choices.owed[mode]
        # Setting one can change another, so look again after each, and give each a second chance.
        tries = dict.fromkeys(choices.owed, 2)
        if session.history > History.NONE and choices.owed.get(mode) in quirks.lost_modes:
            tries[mode] = 0
        while choice := next((each for each in choices.missing() if tries.get(each)), None):
            tries[choice] -= 1
            await self._restore(session, choice)
        given_up = choices.settle()
        if given_up:
            session.tell(
                f"After its sleep the agent no longer takes {in_words(given_up)}, and goes on without."
            )
        if given_up or choices.owed:
            self._client.send([*map(encode, present_choices(session.id, choices, self._setup.version))])
        claimed, choices.claimed_mode = choices.claimed_mode, None
        if claimed and claimed != choices.values.get(mode):
            session.tell(
                f"The agent woke in mode {choices.values.get(mode)!r}. Choose {claimed!r} again if you"
                f" want it."
            )

    async def _restore(self, session: SessionState, choice: Setting) -> None:
        choices, id = session.choices, self._conversation.aliases.agent_id(session.id)
        params = {"sessionId": id, **choices.params(choice, self._setup.version)}
        try:
            choices.restored(choice.method, params, await self._call(choice.method, params))
        except Declined as declined:
            words = str(declined).lower()
            if "already" in words and str(choices.owed[choice]).lower() in words:
                choices.restored(choice.method, params, {})

    async def _subscribe(self, session: str | None) -> None:
        """Those of one session, or of none."""
        for id, step in list(self._setup.subscriptions.items()):
            if text(step.params, "sessionId") == session:
                params = self._conversation.aliases.to_agent({"params": step.params})["params"]
                with suppress(Declined):  # No prompt depends on it.
                    result = await self._call(step.method, params)
                    self._setup.subscription_ids.add(id, text(result, "subscriptionId") or id)

    async def _call(self, method: str, params: Json) -> Json:
        try:
            return await self._agent.call(method, params)
        except Declined as declined:
            if declined.code != AUTH_REQUIRED or not self._setup.login_demanded():
                raise
        await self.set_up()
        return await self._agent.call(method, params)


def in_words(choices: dict[Setting, Any]) -> str:
    return ", ".join(f"{choice.name} {value!r}" for choice, value in choices.items())
