"""Scoring candidates by asking for one next token at a time, which lets a server use its prefix cache."""

from collections.abc import Mapping

from vlm_conflict_bench.evaluators.tokens import Ids

Sequences = Mapping[str, tuple[Ids, int]]
"""For each candidate, all its tokens with their context, and how many at the end are scored."""


def questions(sequences: Sequences) -> dict[Ids, list[int]]:
    """Each distinct prefix, shortest first, with the tokens whose log probability is wanted after it."""
    wanted: dict[Ids, set[int]] = {}
    for ids, scored in sequences.values():
        for end in range(len(ids) - scored, len(ids)):
            wanted.setdefault(ids[:end], set()).add(ids[end])
    return {prefix: sorted(wanted[prefix]) for prefix in sorted(wanted, key=len)}


def token_logprobs(
    sequences: Sequences, answers: Mapping[Ids, Mapping[int, float]]
) -> dict[str, list[float]]:
    """Each candidate's token log probabilities, from the answers to its `questions`."""
    return {
        name: [answers[ids[:end]][ids[end]] for end in range(len(ids) - scored, len(ids))]
        for name, (ids, scored) in sequences.items()
    }
