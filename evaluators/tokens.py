"""From requests to token ids and back, in the same way for every engine that holds the tokenizer."""

import copy
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.evaluators.chat import Chat, opens_reasoning, shared_prefix
from vlm_conflict_bench.requests import Candidate, Reply, Request, Score

Ids = tuple[int, ...]


@dataclass(frozen=True)
class Branch:
    """A candidate as a continuation of the prompt's tokens, which holds wherever its pictures are expanded.

    The prompt's last `drop` tokens are replaced by `tail`, whose last `scored` tokens are the candidate's.
    """

    drop: int
    tail: Ids
    scored: int

    def after(self, prompt: Sequence[int]) -> Ids:
        """The whole sequence."""
        return (*prompt[: len(prompt) - self.drop], *self.tail)


@dataclass(frozen=True)
class Tokenised:
    """A request's prompt, with one placeholder for each picture, and its candidates."""

    text: str
    ids: Ids
    branches: Mapping[str, Branch]


class Tokeniser:
    """A tokenizer and its chat format. `eos` is the checkpoint's own setting, a token id or a list of them."""

    def __init__(self, tokenizer: Any, chat: Chat, eos: int | list[int] | None) -> None:
        self.chat, self._tokenizer = chat, tokenizer
        self._decoder = copy.deepcopy(tokenizer)  # one thread decodes while another encodes
        control = {t.content: i for i, t in tokenizer.added_tokens_decoder.items() if t.special}
        names = sorted(filter(None, {*control, chat.image_token}), key=len, reverse=True)
        self._control = re.compile("|".join(map(re.escape, names)) or "(?!)")
        # Some checkpoints do not list the token that ends a turn, and would run on past their answer.
        end_of_turn = self._control.match(chat.end_of_turn.lstrip())
        listed = eos if isinstance(eos, list) else [eos]
        stops = {*listed, tokenizer.eos_token_id, control.get(end_of_turn[0]) if end_of_turn else None}
        self.stop_ids: list[int] = sorted(stop for stop in stops if stop is not None)
        self._split = lru_cache(maxsize=256)(self._tokenise)

    def adds_start(self, text: str) -> bool:
        """Whether the tokenizer should add its start token: not if the template has written it."""
        bos = self._tokenizer.bos_token
        return not (bos and text.startswith(bos))

    def __call__(self, request: Request) -> Tokenised:
        """Raises `VcbError` if the template cannot carry the request, or its text would act as a control token."""
        candidates = tuple(request.candidates.items()) if isinstance(request, Score) else ()
        for part in (*request.prompt.parts, request.prompt.system, *(text for _, text in candidates)):
            if isinstance(part, str) and (token := self._control.search(part)):
                raise VcbError(f"The text holds {token[0]}, which this model would read as a control token.")
        context = self.chat.text(request.prompt, request.start) if isinstance(request, Score) else ""
        opens_answer = isinstance(request, Score) and not request.start
        return self._split(self.chat.text(request.prompt), context, opens_answer, candidates)

    def _tokenise(
        self, text: str, context: str, opens_answer: bool, candidates: tuple[tuple[str, str], ...]
    ) -> Tokenised:
        # A space that the template puts before the answer belongs to the answer's first word.
        texts = [
            text,
            context.rstrip(" ") if opens_answer else context,
            *(context + c for _, c in candidates),
        ]
        encoded = self._tokenizer(texts if candidates else [text], add_special_tokens=self.adds_start(text))
        prompt, *others = map(tuple, encoded["input_ids"])
        branches = {}
        for (name, candidate), whole in zip(candidates, others[1:], strict=True):
            # Tokens can merge across the join, so the candidate's are all those after the shared prefix.
            given = shared_prefix(others[0], whole)
            if given == len(whole):
                raise VcbError(f"The candidate {candidate!r} adds no token to its context.")
            kept = min(shared_prefix(prompt, whole), given)
            if self.chat.image_token and self.chat.image_token in self._tokenizer.decode(prompt[kept:]):
                raise VcbError("The chat template writes the prompt differently once an answer follows it.")
            branches[name] = Branch(len(prompt) - kept, whole[kept:], len(whole) - given)
        return Tokenised(text, prompt, branches)

    def generated(self, tokenised: Tokenised, ids: Sequence[int]) -> Reply:
        """The reply that these new tokens make. Without a stop token at their end it was cut off."""
        stopped = bool(ids) and ids[-1] in self.stop_ids
        text = self._decoder.decode(list(ids[:-1] if stopped else ids), skip_special_tokens=True).lstrip()
        # A cut-off reply keeps a final line break, which shows that its last line is complete.
        text = text.rstrip() if stopped else text
        if opens_reasoning(tokenised.text):
            text = f"<think>{text}"
        return Reply(text=text, finish_reason="stop" if stopped else "length")


def scored(request: Score, logprobs: Mapping[str, Sequence[float]]) -> Reply:
    """The reply that each candidate's token log probabilities make."""
    if not all(math.isfinite(value) for values in logprobs.values() for value in values):
        return Reply(error="The model gave a log probability that is not finite: try another --dtype.")
    return Reply(
        candidates={
            name: Candidate(text=text, logprob=math.fsum(logprobs[name]), tokens=len(logprobs[name]))
            for name, text in request.candidates.items()
        }
    )
