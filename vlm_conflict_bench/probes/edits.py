"""Interventions as data: what is done to a span of tokens, in which layer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

MlpEdit = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Takes the MLP's input, its output, and its output in the clean run, each [span, width]. Gives the new output."""


@dataclass(frozen=True)
class Spans:
    """Positions among a prompt's tokens.

    Attributes:
        target: Where edits act.
        context: What a `blind` edit hides from the target.
        onward: Edits also act on every token after the target, in the answer too.
    """

    target: Sequence[int]
    context: Sequence[int] = ()
    onward: bool = False


@dataclass(frozen=True, eq=False)
class Edit:
    """What is done to the target in one layer. Variants that begin with the same `Edit` objects share that work.

    Attributes:
        blind: The target cannot attend to the context.
        mlp: Replaces the MLP's output.
        output: Replaces the layer's output: [span, width].
    """

    blind: bool = False
    mlp: MlpEdit | None = None
    output: Tensor | None = None


Variant = Mapping[int, Edit]
"""Edits by layer, from 0."""

NOTHING = Edit()
BLIND = Edit(blind=True)
ZERO_MLP = Edit(mlp=lambda _input, output, _clean: output.new_zeros(output.shape))
CLEAN_MLP = Edit(mlp=lambda _input, _output, clean: clean)
BLIND_WITH_CLEAN_MLP = Edit(blind=True, mlp=CLEAN_MLP.mlp)


def mlp_window(start: int, size: int) -> Variant:
    """Zero the MLP outputs in `size` layers from `start`."""
    return dict.fromkeys(range(start, start + size), ZERO_MLP)


def masked(last: int) -> Variant:
    """Hide the context in layers 0 to `last`."""
    return dict.fromkeys(range(last + 1), BLIND)


def masked_and_restored(last: int, layers: int) -> Variant:
    """The same, with the MLP outputs of the clean run in every layer."""
    return {layer: BLIND_WITH_CLEAN_MLP if layer <= last else CLEAN_MLP for layer in range(layers)}


def back_patched(states: Tensor) -> Variant:
    """Write `states` over the first layer's output."""
    return {0: Edit(output=states)}
