"""From generated tokens to the text that a record keeps, with its reasoning marked as the model marked it."""

import copy
import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Any

from vlm_conflict_bench.attribution.replies import open_reasoning, without_reasoning

_MAY_MARK_REASONING = re.compile("think|thought|reason|channel", re.IGNORECASE)
_BROKEN_CHARACTER = "\N{REPLACEMENT CHARACTER}"


class ReplyReader:
    """Decodes replies. `control` has the tokenizer's special tokens, and their ids.

    A reply that is all answer loses its special tokens, which say nothing there. Any other keeps them, as they alone
    may tell reasoning from the answer. One whose name suggests reasoning is always kept, for a later rule to read.
    """

    def __init__(self, tokenizer: Any, control: Mapping[str, int]) -> None:
        self._tokenizer = copy.deepcopy(tokenizer)  # one thread decodes while another encodes
        silent = {name: token for name, token in control.items() if not _MAY_MARK_REASONING.search(name)}
        self._silent = set(silent.values())
        self._padding = re.compile("|".join([*map(re.escape, sorted(silent, key=len, reverse=True)), r"\s"]))

    def text(self, prompt: str, ids: Sequence[int]) -> str:
        """The reply to a rendered prompt. It begins with the marker of any reasoning that the prompt left open."""
        whole = self._decode(prompt, ids)
        if self._silent.isdisjoint(ids):
            return whole
        if self._padding.sub("", without_reasoning(whole)) != self._padding.sub("", whole):
            return whole
        return self._decode(prompt, [token for token in ids if token not in self._silent])

    def answer_start(self, prompt: str, ids: Sequence[int]) -> int | None:
        """How many tokens come before the answer. None if it has not begun."""
        answer = without_reasoning(self._decode(prompt, ids))

        def has_begun(last: int) -> bool:
            # Half a marker reads as an answer too, so it must be this answer that has begun.
            so_far = without_reasoning(self._decode(prompt, ids[: last + 1]))
            return bool(so_far) and answer.startswith(so_far[:4].rstrip(_BROKEN_CHARACTER))

        return bisect_left(range(len(ids)), True, key=has_begun) if answer else None

    def _decode(self, prompt: str, ids: Sequence[int]) -> str:
        text: str = self._tokenizer.decode(list(ids), skip_special_tokens=False)
        return open_reasoning(prompt) + text.lstrip()
