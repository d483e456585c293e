"""Enough of what was said in a session to know its replay, and to see what a replay lacks."""

from collections.abc import Callable

from idleness.durations import Instant
from idleness_adapters.acp.jsonrpc import Json, parts, text
from idleness_adapters.acp.observer import REPLAY_TRAILS
from idleness_adapters.acp.track import bounded

USER = ("user_message_chunk", "user_message")
AGENT = ("agent_message_chunk", "agent_message")
CALLS = ("tool_call", "tool_call_update", "tool_call_content_chunk")
THOUGHTS = ("agent_thought_chunk", "agent_thought")
NOT_HISTORY = ("available_commands_update", "session_info_update", "notice")

_KEPT = 2**14
"""Characters of speech. Between this many and twice as many are kept."""
_SAMPLE = 60


def words_in(value: Json, field: str = "content") -> str:
    """The text of one content block, or of a list of them."""
    block = value.get(field)
    if type(block) is dict:
        return text(block, "text") or ""
    return "".join(text(each, "text") or "" for each in parts(value, field))


class Transcript:
    def __init__(self) -> None:
        self.prompts = 0
        self.last_prompt = ""
        self.last_words = ""
        """The end of the agent's last message."""
        self.calls: dict[str, None] = {}
        self._before = 0, "", ""
        self._in_message = False
        self._pieces: list[str] = []
        self._size = 0

    def prompted(self, words: str) -> None:
        self._before = self.prompts, self.last_prompt, self.last_words
        self.prompts += 1
        self.last_prompt, self.last_words = words.strip()[:_SAMPLE], ""

    def take_back(self) -> None:
        """The last prompt, and its answer."""
        self.prompts, self.last_prompt, self.last_words = self._before

    def said(self, words: str, *, by_model: bool = True) -> None:
        if by_model:
            self.last_words = (self.last_words + words if self._in_message else words)[-_SAMPLE:]
        self._in_message = by_model
        self._pieces.append(words)
        self._size += len(words) + 1
        if self._size > 2 * _KEPT:
            self._pieces, self._size = ["".join(self._pieces)[-_KEPT:]], _KEPT

    def called(self, id: str) -> None:
        self._in_message = False
        self.calls[id] = None
        bounded(self.calls, 256)

    def holds(self, words: str) -> bool:
        self._pieces = ["".join(self._pieces)]
        return words.strip()[-_KEPT:] in self._pieces[0]


class Reopening:
    """Tells the replay that our own reopen brings from all else, and compares it with the transcript.

    Until the reopen is `done`, all history is replay. Some agents go on after that, when a new turn may be
    under way. Nothing of a live turn must be lost, so then only what is recognised is hidden.
    """

    def __init__(self, transcript: Transcript, turn_open: Callable[[], bool]) -> None:
        self._transcript, self._turn_open = transcript, turn_open
        self._known_calls, self._sample = set(transcript.calls), transcript.last_prompt
        self._expected_prompts, self._expected_words = transcript.prompts, transcript.last_words.strip()
        self._replayed = Transcript()
        self._has_latest = False
        self._until: Instant | None = None
        self._trailing = False
        self.updates = 0
        """How many have been hidden."""

    @property
    def empty(self) -> bool:
        return not (self._replayed.prompts or self._replayed.last_words)

    @property
    def stale(self) -> bool:
        """The replay has neither the last prompt nor the last answer."""
        return bool(self._sample) and not self._has_latest

    @property
    def whole(self) -> bool:
        ends_alike = self._expected_words and self._replayed.last_words.strip().endswith(self._expected_words)
        return bool(ends_alike) and self._replayed.prompts >= self._expected_prompts

    @property
    def under_way(self) -> bool:
        """Whether an update for a session that nobody knows is part of it, as a replayed subagent's is."""
        return self._until is None or (self._trailing and not self._turn_open())

    def done(self, now: Instant) -> None:
        self._until = now + REPLAY_TRAILS

    def over(self, now: Instant) -> bool:
        return self._until is not None and now > self._until

    def hides(self, kind: str, update: Json) -> bool:
        if kind in NOT_HISTORY or not (self._until is None or self._trails(kind, update)):
            return False
        self.updates += 1
        words = words_in(update)
        if kind in USER:
            self._replayed.prompted(words)
            self._has_latest |= self._sample in words
        elif kind in AGENT:
            self._replayed.said(words)
            self._has_latest |= (
                bool(self._expected_words) and self._expected_words in self._replayed.last_words
            )
        self._trailing = self._until is not None and (self._trailing or kind in USER) and not self.whole
        return True

    def _trails(self, kind: str, update: Json) -> bool:
        transcript, live = self._transcript, self._turn_open()
        if kind in USER:
            echo = live and transcript.last_prompt in words_in(update)
            return not echo
        if live and not self._trailing:
            return False
        if kind in AGENT or kind in THOUGHTS:
            known = transcript.holds(words_in(update))
        elif kind in CALLS:
            known = update.get("toolCallId") in self._known_calls
        else:
            return False
        return known or (not live and self._trailing)
