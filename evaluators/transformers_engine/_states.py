"""Copying and joining the rows of transformers' own caches."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.functional import pad
from transformers import cache_utils

State = Any
"""One layer of a cache: keys and values, or a recurrent layer's state. Each tensor has a row for each sequence."""

_RECURRENT = ("conv_states", "recurrent_states")
_JOINABLE = {
    "DynamicLayer",
    "DynamicSlidingWindowLayer",
    "LinearAttentionLayer",
    "LinearAttentionAndFullAttentionLayer",
    "LinearAttentionAndSlidingWindowAttentionLayer",
    "DummyLayer",
}


def can_join(cache: Any) -> bool:
    """Whether `join` knows all that this cache holds."""
    return type(cache) is cache_utils.DynamicCache and all(
        type(x).__name__ in _JOINABLE for x in cache.layers
    )


def join(parts: Sequence[tuple[State, list[int]]]) -> State:
    """These rows of these states, as one new state. The first part is the longest: the others' keys are left-padded."""
    first = parts[0][0]
    joined = copy.copy(first)
    for name, held in vars(first).items():
        every = [(getattr(state, name), rows) for state, rows in parts]
        if name in _RECURRENT:
            held = {
                n: None if tensor is None else torch.cat([own[n][rows] for own, rows in every])
                for n, tensor in held.items()
            }
        elif name in ("keys", "values") and held is not None and held.numel():
            held = torch.cat([pad(own[rows], (0, 0, held.shape[2] - own.shape[2], 0)) for own, rows in every])
        else:
            held = held.clone() if isinstance(held, torch.Tensor) else copy.copy(held)
        setattr(joined, name, held)
    return joined
