"""From a contrast's summary to supernodes (after Deng et al., arXiv 2506.18141), and random sets to match them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, stats
from scipy.sparse.csgraph import connected_components

from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.probes.supernode_search.findings import Features, Supernode

Floats = NDArray[np.float64]
_NEIGHBOURS = 20


@dataclass(frozen=True)
class Leaders:
    """The features that lead one layer's contrast at some token, and their differences: [features, tokens]."""

    features: NDArray[np.int64]
    profiles: Floats


def leaders(
    summary: "sparse.csr_array[np.float64]", top: int, dense: NDArray[np.bool_] | None = None
) -> Leaders:
    """The `top` largest positive differences at each token of `summary`, [tokens, features], less any dense ones."""
    chosen: set[int] = set()
    for start, end in zip(summary.indptr[:-1], summary.indptr[1:], strict=True):
        values = summary.data[start:end]
        best = np.argsort(-values, kind="stable")[:top]
        chosen.update(summary.indices[start:end][best[values[best] > 0]].tolist())
    features = np.array(sorted(f for f in chosen if dense is None or not dense[f]), dtype=np.int64)
    return Leaders(features, summary[:, features].toarray().T)


def group(contrast: str, layers: Sequence[Leaders], correlation: float) -> list[Supernode]:
    """Link the features of adjacent layers that correlate across tokens, and give the components, strongest first."""
    nodes = [(layer, int(feature)) for layer, each in enumerate(layers) for feature in each.features]
    if not nodes:
        return []
    starts = np.cumsum([0, *(len(each.features) for each in layers)])
    profiles = np.concatenate([each.profiles for each in layers])
    varying = profiles.std(axis=1) > 0
    scores = np.zeros_like(profiles)
    scores[varying] = stats.zscore(profiles[varying], axis=1) / np.sqrt(profiles.shape[1])
    links = [np.empty((0, 2), dtype=np.int64)]
    for below, above, end in zip(starts, starts[1:], starts[2:], strict=False):
        links.append(
            np.argwhere(scores[below:above] @ scores[above:end].T > correlation) + np.array([below, above])
        )
    lower, upper = np.concatenate(links).T
    graph = sparse.coo_array((np.ones(len(lower)), (lower, upper)), shape=(len(nodes), len(nodes)))
    labels = connected_components(graph, directed=False)[1]
    strengths = np.bincount(labels, profiles.clip(min=0).sum(axis=1))
    linked = sorted(np.flatnonzero(np.bincount(labels) > 1), key=lambda label: -strengths[label])
    found = []
    for rank, label in enumerate(linked, 1):
        features: Features = {}
        for node in np.flatnonzero(labels == label):
            features.setdefault(nodes[node][0], []).append(nodes[node][1])
        found.append(
            Supernode(
                name=f"{contrast}-{rank}", contrast=contrast, strength=strengths[label], features=features
            )
        )
    return found


def matched(features: Features, activity: Sequence[Floats], rng: np.random.Generator) -> Features:
    """A random set with as many other features in each layer, each about as active as one of these.

    Most features never fire, so a set that is not matched on activity would do nothing, and prove nothing.

    Args:
        features: The set to match.
        activity: For each layer, how often each feature fires and its mean activation: [2, features].
        rng: Each match is one of the 20 nearest in the logarithms of both, among those not yet taken.
    """
    drawn: Features = {}
    for layer, own in features.items():
        free = activity[layer][0] > 0
        free[own] = False
        others = np.flatnonzero(free)
        if len(others) < len(own):
            raise VcbError(
                f"Layer {layer} has too few other active features to match a supernode's {len(own)}: "
                "use transcoders with more features, or a lower --top."
            )
        places = np.log(activity[layer][:, others])
        taken: list[int] = []
        for feature in rng.permutation(own):
            distances = np.square(places - np.log(activity[layer][:, feature, None])).sum(axis=0)
            distances[taken] = np.inf
            count = min(_NEIGHBOURS, len(others) - len(taken))
            taken.append(int(rng.choice(np.argpartition(distances, count - 1)[:count])))
        drawn[layer] = sorted(others[taken].tolist())
    return drawn
