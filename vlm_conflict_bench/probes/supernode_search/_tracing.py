"""Following the ablated supernodes' features through the held-out images, one image in memory at a time."""

from collections.abc import Sequence

import torch
from torch import Tensor

from vlm_conflict_bench.benchmarks.stroop.rows import StroopRow
from vlm_conflict_bench.probes.subject import Subject
from vlm_conflict_bench.probes.supernode_search._profiles import Profile, Profiles, Side
from vlm_conflict_bench.probes.supernode_search.activations import from_picture, stroop_trial
from vlm_conflict_bench.probes.supernode_search.contrasts import SIDES
from vlm_conflict_bench.probes.supernode_search.findings import Supernode
from vlm_conflict_bench.probes.supernode_search.transcoders import TranscoderSet
from vlm_conflict_bench.progress import Bars

_SINGLE_FEATURES = 3


def trace_profiles(
    subject: Subject, source: TranscoderSet, nodes: Sequence[Supernode], rows: Sequence[StroopRow]
) -> Profiles:
    """Each supernode's activations in the clean run of those `rows` that are on a side of its contrast."""
    tallies = [_Tally(node, source) for node in nodes]
    rows = [row for row in rows if any(SIDES[node.contrast](row) for node in nodes)]
    in_picture: list[bool] = []
    with Bars("images") as bars:
        advance = bars.add("token positions", len(rows))
        for row in rows:
            sweeper, job = subject.sweeper, subject.engine.prepare(stroop_trial(row).request)
            positions, image_token = from_picture(subject, job), subject.engine.model.config.image_token_id
            in_picture = [job.stem.ids[position] == image_token for position in positions]
            inputs = sweeper.trace(job, positions, ["mlp_input"])["mlp_input"]
            for tally in tallies:
                tally.add(row, inputs)
            advance(1)
    return Profiles(
        in_picture=in_picture, supernodes=[each.profile() for each in tallies if each.has_both_sides]
    )


class _Tally:
    """One supernode's activations, summed over the images of each side: [features, tokens]."""

    def __init__(self, node: Supernode, source: TranscoderSet) -> None:
        self._node = node
        self._encoders = {
            layer: source.features(layer, own).to(torch.device("cpu")) for layer, own in node.features.items()
        }
        self._sums: dict[int, Tensor] = {}
        self._by_image: dict[int, list[float]] = {1: [], -1: []}

    @property
    def has_both_sides(self) -> bool:
        return all(self._by_image.values())

    def add(self, row: StroopRow, inputs: Sequence[Tensor]) -> None:
        if side := SIDES[self._node.contrast](row):
            encoded = [encoder.encode(inputs[layer]).T for layer, encoder in self._encoders.items()]
            activations = torch.cat(encoded).double()
            self._sums[side] = self._sums.get(side, 0) + activations
            self._by_image[side].append(activations.sum(0).mean().item())

    def profile(self) -> Profile:
        means = {side: total / len(self._by_image[side]) for side, total in self._sums.items()}
        strengths = (means[1] - means[-1]).clamp(min=0).sum(1)
        strongest = strengths.argsort(descending=True, stable=True)[:_SINGLE_FEATURES]
        features = [(layer, feature) for layer, own in self._node.features.items() for feature in own]
        first, second = (
            Side(
                by_image=self._by_image[side],
                by_token=means[side].sum(0).tolist(),
                features=means[side][strongest].tolist(),
            )
            for side in (1, -1)
        )
        return Profile(
            supernode=self._node.name,
            contrast=self._node.contrast,
            features=[features[index] for index in strongest.tolist()],
            first=first,
            second=second,
        )
