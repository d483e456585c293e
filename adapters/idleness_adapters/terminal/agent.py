"""An agent in a terminal, from its start to its end: what a decider may do with it, and what wakes it."""

import asyncio
import secrets
import signal
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anyio

from idleness import Busy, Cause, Clock
from idleness.decisions.losing import lost_by_a_stop
from idleness.durations import SECOND, Duration
from idleness.evidence.jobs import any_progress
from idleness.evidence.processes import go_between, program_in
from idleness.losses import Loss
from idleness_adapters.acp.jsonrpc import Json
from idleness_adapters.acp.monitor import Monitor
from idleness_adapters.processes.subreaper import Subreaper
from idleness_adapters.processes.table import MARK, ProcessTable
from idleness_adapters.proxy.ports import AgentFailure, Control, Decider
from idleness_adapters.proxy.states import TRANSITIONS, AgentState, AgentStep
from idleness_adapters.proxy.status import AgentStatus
from idleness_adapters.proxy.thawing import LockPatience, timer_rings
from idleness_adapters.racing import first_of
from idleness_adapters.terminal.child import TerminalChild
from idleness_adapters.terminal.keys import CTRL_C, Input
from idleness_adapters.terminal.mailbox import Mailbox
from idleness_adapters.terminal.output import Shown
from idleness_adapters.terminal.programs import program_for
from idleness_adapters.terminal.programs.program import NOTICE
from idleness_adapters.terminal.relay import Relay
from idleness_adapters.terminal.suspending import suspend_this_job
from idleness_adapters.terminal.terminals import InnerTerminal, OuterTerminal
from idleness_adapters.terminal.witness import Witness
from idleness_adapters.text import sentences

_STUCK = 10 * SECOND
"""One that has drawn, and then done nothing for so long without taking keys, is asking something."""
_TO_HANG_UP = 3 * SECOND


@dataclass(frozen=True, slots=True)
class TerminalContext:
    name: str
    command: Sequence[str]
    folder: Path
    environment: Mapping[str, str]
    monitor: Monitor
    clock: Clock
    wake_timeout: Duration
    end_detached: bool
    subreaper: Subreaper | None


class TerminalAgent(Control):
    def __init__(self, context: TerminalContext, make_decider: Callable[[Control], Decider]) -> None:
        self.name, self.monitor = context.name, context.monitor
        self._context, self._clock = context, context.clock
        self._state = AgentState.ASLEEP
        self._decider = make_decider(self)
        self._arguments = context.command[1:]
        """For the next process."""
        self._witness = Witness(
            program_for(context.command)(self._arguments),
            self._clock,
            self.monitor,
            lambda: self._relay.draws,
            self._changed,
            go_between(context.command),
        )
        self._table = ProcessTable(
            secrets.token_hex(8), context.subreaper.adopted if context.subreaper else None
        )
        self._child: TerminalChild | None = None
        self._changing, self._change = anyio.Lock(), anyio.Event()
        self._lock_patience = LockPatience(self.monitor.policy)
        self._is_wanted = self._has_failed = False
        self._steps = 0
        self._put_aside: list[Input] = []
        self._untold: list[str] = []
        self._code: int | None = None

    async def run(self) -> int:
        """Return the program's exit code, which is negative for a signal, or raise `AgentFailure`."""
        outer, self._mailbox = OuterTerminal(), Mailbox(self._witness.event)
        with ExitStack() as stack:
            stack.callback(self._mailbox.close)
            self._inner = InnerTerminal(outer, self._mailbox.folder, self._heard)
            stack.callback(self._inner.close)
            outer.take()
            self._relay = Relay(outer, self._inner, self)
            try:
                await self._launch()
            except BaseException:
                self._relay.close()
                raise
            self._step(AgentStep.GREETED)
            async with anyio.create_task_group() as group:
                group.start_soon(self._decider.run)
                try:
                    await first_of(
                        partial(self._until, lambda: self._code is not None),
                        self._attend,
                        self._answer_the_door,
                    )
                finally:
                    with anyio.CancelScope(shield=True):
                        await self._close()
                group.cancel_scope.cancel()
        return self._code or 0

    # What a decider may touch.

    @property
    def state(self) -> AgentState:
        return self._state

    def status(self) -> AgentStatus:
        watcher, sessions = self._witness.watcher, self.monitor.in_brief_with(self._losses())
        name = program_in(self._context.command)
        return AgentStatus(
            self._state,
            sessions,
            self.monitor.work,
            name,
            watcher.detached,
            watcher.suspended_for,
            in_terminal=True,
        )

    def sessions_to_save(self) -> Json:
        """The program keeps its own, and a command line may hold a secret."""
        return {}

    async def look(self) -> None:
        self._catch_up()
        if self._child and self._state in (AgentState.AWAKE, AgentState.FROZEN):
            await self._witness.watcher.look(self._child.watched)

    def tell(self, sentence: str) -> None:
        self._untold = [*self._untold * self._mailbox.has_a_notice, sentence]
        with suppress(OSError):
            self._mailbox.put({NOTICE: self._witness.program.notice(" ".join(self._untold))})

    async def stop_unless_busy(self, work: int) -> None:
        """There is no await between its checks and the moment when keys stop crossing."""
        if self._is_busy(work) or Loss.CONVERSATION in self._losses():
            raise Busy
        await self.stop_now()

    async def stop_now(self) -> None:
        sessions = self.status().sessions.values()
        if resumption := self._witness.program.resumption():
            self._arguments = resumption.arguments
        if not self._step(AgentStep.HANG_UP):
            return
        if lost := lost_by_a_stop(sessions, self._clock.now(), self.monitor.policy):
            self.tell(f"The agent was put to sleep and started again, which lost: {sentences.lost(lost)}.")
        self._relay.hold()
        async with self._changing:
            await self._clean_up()

    async def freeze_unless_busy(self, work: int) -> None:
        if self._is_busy(work):
            raise Busy
        for_life = self._lock_patience.has_run_out(work, self._clock.now())
        if not (child := self._child) or not self._step(AgentStep.FREEZE):
            return
        self._relay.hold()
        async with self._changing:
            if self._state is not AgentState.FROZEN:
                raise Busy
            await child.freezer.freeze()
            if await child.freezer.locks_in_the_way(child.watched.jobs.roles.own) and not for_life:
                self.thawed()
                raise Busy(cause=Cause.FILE_LOCKED)
        self._lock_patience.frozen()

    def thawed(self) -> None:
        if self._step(AgentStep.THAW):
            self.monitor.renew(self._clock.now())

    async def wake(self) -> None:
        async with self._changing:
            if self._state in (AgentState.FROZEN, AgentState.ASLEEP):
                await self._decider.before_launch()
            self.thawed()
            if self._state is AgentState.ASLEEP:
                await self._resume()

    async def settled(self) -> None:
        async with self._changing:
            pass

    # What the relay and the process's signals tell it.

    def typed(self, data: bytes) -> None:
        self._witness.typed(data)

    def shown(self, shown: list[Shown]) -> None:
        self._witness.shown(shown)

    def wanted(self) -> None:
        if self._has_failed and any(each.key == CTRL_C for each in self._relay.held):
            self._end(-signal.SIGINT)
        elif self._state is not AgentState.AWAKE:
            self._is_wanted = True
            self._changed()

    def hung_up(self) -> None:
        self.signalled(signal.SIGHUP)
        asyncio.get_running_loop().call_later(_TO_HANG_UP / SECOND, self._end, -signal.SIGHUP)

    def resized(self) -> None:
        if self._inner.resize():
            self.wanted()

    def signalled(self, number: int) -> None:
        """It was meant for the program."""
        self.thawed()
        if self._child and self._state is AgentState.AWAKE:
            self._child.send(number)
        elif number == signal.SIGTSTP:
            self._suspend()
        else:
            self._end(-number)

    def _heard(self, what: str, detail: str) -> None:
        if not (child := self._child):
            return
        if what == "exited":
            child.code = int(detail)
            child.exited.set()
            if self._state in (AgentState.AWAKE, AgentState.FROZEN):
                self._end(child.code)
            self._changed()
        elif self._state is AgentState.AWAKE and child.is_stopped:
            self._suspend()
            child.send(signal.SIGCONT)

    def _suspend(self) -> None:
        self._relay.leave()
        suspend_this_job()
        self._relay.come_back()
        self.resized()

    # Its life.

    async def _attend(self) -> None:
        while True:
            state, child = self._state, self._child
            tasks: list[Callable[[], Awaitable[object]]] = [partial(self._until_a_step, self._steps)]
            if child and state is AgentState.AWAKE:
                tasks += [partial(self._witness.attend, child), partial(self._hand_over, child)]
            elif child and state is AgentState.FROZEN:
                tasks.append(partial(self._keep_frozen, child, self.monitor.work))
            await first_of(*tasks)

    async def _until_a_step(self, steps: int) -> None:
        await self._until(lambda: self._steps != steps)

    async def _keep_frozen(self, child: TerminalChild, work: int) -> None:
        await self.settled()
        causes: list[Callable[[], Awaitable[object]]] = [
            child.freezer.until_wanted,
            partial(timer_rings, self._clock, self.monitor),
            partial(self._until, lambda: self.monitor.work != work),
        ]
        await first_of(*causes)
        self.wanted()
        await anyio.sleep_forever()

    async def _answer_the_door(self) -> None:
        while True:
            await self._until(lambda: self._is_wanted)
            with suppress(AgentFailure):
                await self.wake()
            self._is_wanted = False

    async def _hand_over(self, child: TerminalChild) -> None:
        """Keys that were meant for a prompt must not answer a question, such as whether to trust a folder."""
        if self._relay.is_holding:
            await self._relay.release()
        if self._put_aside:
            await self._until(lambda: child.program.takes_keys)
            self._relay.hold()
            self._relay.held.extend(self._put_aside)
            self._put_aside.clear()
            await self._relay.release()
        await anyio.sleep_forever()

    async def _launch(self) -> TerminalChild:
        context = self._context
        program = program_for(context.command)(self._arguments)
        additions = program.additions(str(self._mailbox.folder), context.environment)
        self._step(AgentStep.LAUNCH)
        self._mailbox.catch_up()  # The last one's last words.
        self._witness.began(program)
        try:
            self._mailbox.put(additions.files)
        except OSError as error:
            raise AgentFailure(f"cannot write in {self._mailbox.folder}: {error.strerror}") from error
        pid = await self._inner.start(
            [context.command[0], *additions.arguments, *self._arguments],
            context.folder,
            {**context.environment, **additions.variables, MARK: self._table.mark},
        )
        leader, policy = self._inner.leader, self.monitor.policy
        self._child = child = TerminalChild(
            pid, leader.pid, self._table, program, policy, whole=context.end_detached
        )
        if context.subreaper:
            context.subreaper.started(leader, child.guard.process)
        return child

    async def _resume(self) -> None:
        self._relay.unmute()
        try:
            child = await self._launch()
            with self._clock.move_on_after(self._context.wake_timeout):
                await first_of(
                    partial(self._until, lambda: child.program.takes_keys or child.program.is_asking),
                    child.exited.wait,
                    partial(self._until_stuck, child),
                )
            if child.exited.is_set():
                self._relay.catch_up()
                raise AgentFailure(f"it exited with code {child.code}")
        except AgentFailure as failure:
            self._has_failed = True
            self._step(AgentStep.HANG_UP)
            await self._clean_up()
            self._relay.say(f"cannot resume: {failure}. Any key tries again, and Ctrl-C gives up.")
            raise
        child.program.takes_keys |= child.program.has_spoken and not child.program.is_asking
        if not child.program.takes_keys:
            self._put_aside += self._relay.held
            self._relay.held.clear()
        self._has_failed = False
        self._step(AgentStep.GREETED)

    async def _until_stuck(self, child: TerminalChild) -> None:
        draws, before = self._relay.draws, await child.tree.survey()
        first = draws
        while True:
            await self._clock.sleep(_STUCK // 2)
            survey = await child.tree.survey()
            if first != draws == self._relay.draws and not any_progress(
                survey.processes.values(), before, survey.at
            ):
                return
            draws, before = self._relay.draws, survey

    async def _clean_up(self) -> None:
        self._relay.mute()
        if child := self._child:
            with anyio.CancelScope(shield=True):
                await child.end()
            child.guard.dismiss()
        self._child = None
        self._mailbox.catch_up()
        self._witness.ended()
        self._step(AgentStep.GONE)

    async def _close(self) -> None:
        """What a program leaves when it exits by itself is left, as a shell would leave it."""
        if (child := self._child) and not child.exited.is_set():
            await child.end()
        self._relay.close()
        self.thawed()
        if child and child.exited.is_set() and not child.whole:
            self._witness.ended()
        await self._decider.before_end()
        self._step(AgentStep.CLOSE)
        if child:
            if child.whole:
                await child.end()
            child.guard.dismiss()

    def _losses(self) -> tuple[Loss, ...]:
        """What a stop would lose, other than the work that the ledgers show."""
        if not self._child or self._state is AgentState.STOPPING:
            return ()
        found, resumption = self._child.program.losses, self._child.program.resumption()
        if not (resumption and self._mailbox.is_whole and Path(resumption.needs or "/").exists()):
            found = {Loss.CONVERSATION} | (found & {Loss.DRAFT})
        if self._put_aside:
            found.add(Loss.DRAFT)
        if self._witness.watcher.go_between and self._decider.ends_only_the_agent:
            found.add(Loss.UNSEEN)
        return tuple(each for each in Loss if each in found)

    def _catch_up(self) -> None:
        self._relay.catch_up()
        self._mailbox.catch_up()
        if self._state is AgentState.AWAKE:
            self._witness.catch_up()

    def _is_busy(self, work: int) -> bool:
        self._catch_up()
        return (
            self.monitor.work != work
            or self._is_wanted
            or self._code is not None
            or self._state is AgentState.WAKING
            or (self._state is AgentState.AWAKE and (self._relay.is_holding or self._relay.is_backed_up))
        )

    def _end(self, code: int) -> None:
        self._code = code if self._code is None else self._code
        self._changed()

    def _step(self, step: AgentStep) -> bool:
        if step not in TRANSITIONS[self._state]:
            return False
        if self._state is AgentState.FROZEN and self._child:
            self._child.freezer.thaw()  # Every way out leaves nothing frozen.
        self._state = TRANSITIONS[self._state][step]
        self._steps += 1
        self._changed()
        return True

    def _changed(self) -> None:
        self._change.set()
        self._change = anyio.Event()
        self._decider.changed()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._change.wait()
