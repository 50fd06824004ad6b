"""Speculative decoding of replies that repeat themselves, with the reply's own earlier tokens as the draft.

A model that loops runs to the token limit, which is most of a small model's time. A pass checks several guessed
tokens at little more than the cost of one. Only those that the model would have chosen are kept, so the reply is
still the greedy one.
"""

from collections.abc import Callable, Collection, Sequence
from itertools import cycle, islice

from vlm_conflict_bench.evaluators.transformers_engine.jobs import Outcome

GENERATED = ""
"""The name under which a generation's outcome holds the log probabilities of its own tokens."""

_GUESSED = 7
_MATCHED = (48, 12)
"""A reply repeats itself if it has had its last so many tokens before."""


class Growing:
    """One reply that is being generated. `is_over` may end it early, given its tokens so far."""

    def __init__(
        self,
        outcome: Outcome,
        max_tokens: int,
        stop_ids: Collection[int],
        is_over: Callable[[Sequence[int]], bool] = lambda tokens: False,
    ) -> None:
        self._is_over = is_over
        self.outcome, self._max_tokens, self._stop_ids = outcome, max_tokens, stop_ids
        self._letters = ""  # one for each token, to search with
        self.ended = False

    def extend(self, guessed: Sequence[int], best: Sequence[int], logprobs: Sequence[float]) -> int:
        """Add the model's choices, up to the first that was not the guess. Returns how many that is."""
        before = len(self._letters)
        for token, logprob, expected in zip(best, logprobs, [*guessed, None], strict=True):
            if self.ended:
                break
            self.outcome.tokens.append(token)
            self.outcome.logprobs.setdefault(GENERATED, []).append(logprob)
            self._letters += chr(token)
            self.ended = (
                token in self._stop_ids
                or len(self._letters) == self._max_tokens
                or self._is_over(self.outcome.tokens)
            )
            if token != expected:
                break
        return len(self._letters) - before

    def sequel(self) -> list[int] | None:
        """The draft: the tokens that followed when the reply last ended as it does now. None if it never did."""
        for length in _MATCHED:
            if (place := self._letters.rfind(self._letters[-length:], 0, -1)) >= 0:
                return list(islice(cycle(self.outcome.tokens[place + length :]), _GUESSED))
        return None


def guess(rows: Sequence[Growing]) -> list[list[int]]:
    """A draft of equal length for each reply. All are empty unless most of the unfinished replies repeat themselves."""
    sequels = [None if row.ended else row.sequel() for row in rows]
    if 2 * sum(map(bool, sequels)) <= sum(not row.ended for row in rows):
        return [[] for _ in rows]
    return [sequel or row.outcome.tokens[-1:] * _GUESSED for row, sequel in zip(rows, sequels, strict=True)]
