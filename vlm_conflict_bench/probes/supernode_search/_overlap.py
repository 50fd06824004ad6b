"""How far a colour's supernodes as an ink and as a word have the same features (Hu's Figure 5)."""

from collections.abc import Iterator

import pandas as pd

from vlm_conflict_bench.api import Named
from vlm_conflict_bench.benchmarks.stroop.rows import COLOURS
from vlm_conflict_bench.probes.supernode_search.findings import Findings
from vlm_conflict_bench.remarks import Remark
from vlm_conflict_bench.results import Measure

PARTS = ("all", "early", "late")
"""All the layers, their first half, and the rest."""


def features_by_layer(findings: Findings) -> dict[str, pd.DataFrame]:
    """For each colour with both contrasts, a row a layer: the features of `ink` only, `shared`, and `word` only."""
    found = {}
    for colour in COLOURS:
        if {f"ink-{colour}", f"word-{colour}"} <= set(findings.contrasts):
            rows = []
            for layer in range(len(findings.fits)):
                ink, word = (_features(findings, f"{kind}-{colour}", layer) for kind in ("ink", "word"))
                rows.append({"ink": len(ink - word), "shared": len(ink & word), "word": len(word - ink)})
            found[colour] = pd.DataFrame(rows)
    return found


def overlap_measures(findings: Findings) -> Iterator[Named]:
    """The sizes of each colour's supernodes, and the shared features in % of those in either."""
    half = len(findings.fits) // 2
    for colour, counts in features_by_layer(findings).items():
        for part, own in zip(PARTS, (counts, counts[:half], counts[half:]), strict=True):
            where = {"colour": colour, "layers": part}
            ink_only, shared, word_only = (int(own[name].sum()) for name in ("ink", "shared", "word"))
            for name, count in (("ink", ink_only + shared), ("word", word_only + shared), ("shared", shared)):
                yield f"{name}_features", where, Measure(value=count, n=findings.images)
            if either := ink_only + shared + word_only:
                yield "feature_overlap", where, Measure(value=100 * shared / either, n=findings.images)
            else:
                reason = Remark("undefined", "neither the ink nor the word has a supernode in these layers")
                yield "feature_overlap", where, Measure(reason=reason)


def _features(findings: Findings, contrast: str, layer: int) -> set[int]:
    own = (node for node in findings.supernodes if node.contrast == contrast)
    return {feature for node in own for feature in node.features.get(layer, ())}
