"""Attention over a tree of tokens, and over the replies that grow from it.

The language model runs unchanged but for its attention function, which transformers lets us supply. That
function keeps the keys and values too, so nothing here depends on the library's caches or masks.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
import transformers
from torch.nn.functional import pad, scaled_dot_product_attention

from vlm_conflict_bench.evaluators.transformers_engine.embedding import UnsupportedError
from vlm_conflict_bench.evaluators.transformers_engine.tree import Block

_NAME = "vlm_conflict_bench"
_GROWTH = 32


class Attend(Protocol):
    """Takes [batch, heads, tokens, head size] tensors, and returns such a one."""

    def __call__(
        self,
        layer: int,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        scale: float | None,
        window: int | None,
    ) -> torch.Tensor: ...


def _attention(
    module: Any, query: Any, key: Any, value: Any, _mask: Any, **options: Any
) -> tuple[torch.Tensor, None]:
    for name in ("softcap", "s_aux", "position_bias"):
        if options.get(name) is not None:
            raise UnsupportedError(f"its attention uses {name}")
    layer_types = getattr(module.config, "layer_types", None)
    window = options.get("sliding_window")
    if layer_types and layer_types[module.layer_idx] == "sliding_attention":
        window = window or module.config.sliding_window
    output = options["attend"](module.layer_idx, query, key, value, options.get("scaling"), window)
    return output.transpose(1, 2).contiguous(), None


transformers.AttentionInterface.register(_NAME, _attention)


def run_decoder(decoder: Any, attend: Attend, **inputs: Any) -> torch.Tensor:
    """The language model's last hidden states, with `attend` as its attention."""
    usual = decoder.config._attn_implementation
    decoder.config._attn_implementation = _NAME
    try:
        hidden: torch.Tensor = decoder(**inputs, use_cache=False, attend=attend).last_hidden_state
    finally:
        decoder.config._attn_implementation = usual
    return hidden


class Replies:
    """The keys and values of sequences that are being continued a token at a time, aligned at their ends."""

    def __init__(self, lengths: Sequence[int]) -> None:
        self._rows, self._end = len(lengths), max(lengths)
        self._starts = self._end - torch.tensor(lengths)
        self._layers: dict[int, list[torch.Tensor]] = {}
        self._masks: dict[tuple[int, torch.device], torch.Tensor] = {}

    def store(self, layer: int, row: int, key: torch.Tensor, value: torch.Tensor) -> None:
        """Set a sequence's prompt: [heads, tokens, head size] each."""
        if layer not in self._layers:
            self._layers[layer] = [
                x.new_zeros(self._rows, len(x), self._end + _GROWTH, x.shape[2]) for x in (key, value)
            ]
        for stored, new in zip(self._layers[layer], (key, value), strict=True):
            stored[row, :, self._end - new.shape[1] : self._end] = new

    def keep(self, rows: Sequence[int]) -> None:
        """Forget all other sequences."""
        self._starts = self._starts[list(rows)]
        for pair in self._layers.values():
            pair[:] = [stored[list(rows)] for stored in pair]

    def advance(self) -> None:
        """Make room for the next token."""
        self._end += 1
        self._masks.clear()
        for pair in self._layers.values():
            if pair[0].shape[2] < self._end:
                pair[:] = [pad(stored, (0, 0, 0, max(_GROWTH, self._end // 4))) for stored in pair]

    def __call__(
        self,
        layer: int,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        scale: float | None,
        window: int | None,
    ) -> torch.Tensor:
        keys, values = self._layers[layer]
        keys[:, :, self._end - 1], values[:, :, self._end - 1] = key[:, :, 0], value[:, :, 0]
        begin = max(int(self._starts.min()), self._end - window if window else 0)
        if (begin, query.device) not in self._masks:
            seen = torch.arange(begin, self._end) >= self._starts[:, None, None, None]
            self._masks[begin, query.device] = additive(seen, query)
        # The query heads that share a key head stand in for its tokens, which saves copying the keys.
        grouped = query.reshape(len(query), key.shape[1], -1, query.shape[3])
        span, mask = slice(begin, self._end), self._masks[begin, query.device]
        output = scaled_dot_product_attention(
            grouped, keys[:, :, span], values[:, :, span], mask, scale=scale
        )
        return output.reshape(len(query), query.shape[1], 1, -1)


class TreeAttention:
    """Attention over one packed tree. It hands the prompts that will be continued, by row, to `replies`."""

    def __init__(
        self, blocks: Sequence[Block], replies: Replies | None, continued: dict[int, list[int]]
    ) -> None:
        self._blocks, self._replies = blocks, replies
        self._continued = {row: torch.tensor(path) for row, path in continued.items()}
        self._plans: dict[tuple[int | None, torch.device], list[tuple[torch.Tensor, torch.Tensor]]] = {}

    def __call__(
        self,
        layer: int,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        scale: float | None,
        window: int | None,
    ) -> torch.Tensor:
        for row, path in self._continued.items():
            assert self._replies is not None
            self._continued[row] = path = path.to(key.device)
            self._replies.store(layer, row, key[0].index_select(1, path), value[0].index_select(1, path))
        if (window, query.device) not in self._plans:
            plan = [
                (block.keys.to(query.device), additive(block.mask(window), query)) for block in self._blocks
            ]
            self._plans[window, query.device] = plan
        key, value = (x.repeat_interleave(query.shape[1] // key.shape[1], dim=1) for x in (key, value))
        outputs = [
            scaled_dot_product_attention(
                query[:, :, block.queries],
                key.index_select(2, keys),
                value.index_select(2, keys),
                mask,
                scale=scale,
            )
            for block, (keys, mask) in zip(self._blocks, self._plans[window, query.device], strict=True)
        ]
        return torch.cat(outputs, dim=2)


def additive(seen: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """A mask to add to attention scores, in the type and place of `like`."""
    return like.new_zeros(seen.shape).masked_fill_(~seen.to(like.device), -torch.inf)
