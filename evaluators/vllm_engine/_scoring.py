"""The sequences that vLLM is given for a request's candidates, and the log probabilities in their outputs.

A sequence is named by its ending: the tokens after those that all of them share.
"""

from collections.abc import Mapping
from typing import Any

from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.evaluators import trie
from vlm_conflict_bench.evaluators.tokens import Ids

Asked = dict[Ids, dict[str, Any]]
"""The sampling parameters of each sequence."""


def plainly(candidates: trie.Sequences) -> Asked:
    """Each candidate with `prompt_logprobs`, which repeats the prompt and takes logits over all of it.

    Never make this read the cache: before vLLM 0.34, cached positions then come back as uninitialised memory.
    """
    return {ids: {"max_tokens": 1, "prompt_logprobs": 0} for ids, _ in candidates.values()}


def from_cache(candidates: trie.Sequences, shared: int, row_width: int) -> Asked:
    """Each distinct prefix is asked for the tokens that may follow it.

    Args:
        candidates: Their endings.
        shared: How many tokens come before those.
        row_width: How many tokens vLLM can score at a position within a prompt. If any, a sequence answers for
            the prefixes on its way too, and those need no sequence of their own.
    """
    asked: Asked = {}
    for ids, (*rows, last) in trie.paths(trie.questions(candidates), row_width).items():
        asked[ids] = {"max_tokens": 1, "logprob_token_ids": last}
        if rows:
            asked[ids] |= {
                "prompt_logprob_token_ids": rows,
                "prompt_logprob_start": shared + len(ids) - 1 - len(rows),
                "skip_reading_prefix_cache": False,
            }
    return asked


def read(candidates: trie.Sequences, asked: Asked, outputs: Mapping[Ids, Any]) -> dict[str, list[float]]:
    """Each candidate's token log probabilities. Raises `VcbError` if vLLM left some out."""
    if any("prompt_logprobs" in sampling for sampling in asked.values()):
        return {
            name: [outputs[ids].prompt_logprobs[i][ids[i]].logprob for i in range(-length, 0)]
            for name, (ids, length) in candidates.items()
        }
    answers = {}
    for ids, output in outputs.items():
        answers[ids] = {token: each.logprob for token, each in output.outputs[0].logprobs[0].items()}
        if rows := asked[ids].get("prompt_logprob_token_ids"):
            found = output.prompt_token_id_logprobs
            if found is None or len(found) != len(rows):
                raise VcbError("vLLM did not score the tokens within a prompt that it was asked for.")
            for end, tokens, values in zip(range(-len(rows), 0), rows, found.tolist(), strict=True):
                answers[ids[:end]] = dict(zip(tokens, values, strict=False))  # its rows are padded
    return trie.token_logprobs(candidates, answers)
