"""What the report's browser shows of a probe's records."""

from vlm_conflict_bench.api import TrialSummary, benchmark_for
from vlm_conflict_bench.benchmarks.context_memory.browsing import UNUSABLE
from vlm_conflict_bench.benchmarks.context_memory.labels import rules_label
from vlm_conflict_bench.benchmarks.context_memory.pairs import margin
from vlm_conflict_bench.benchmarks.context_memory.rows import EntityRow
from vlm_conflict_bench.benchmarks.context_memory.trials import conflict_prompt
from vlm_conflict_bench.benchmarks.stroop import labels as stroop_labels
from vlm_conflict_bench.probes.measures import Probed
from vlm_conflict_bench.records import Record
from vlm_conflict_bench.requests import Prompt
from vlm_conflict_bench.rows import Row

PROBED_VARIANTS = {
    "clean": "The probe's baseline: the model is left as it is.",
    "ablated": "The probed MLP outputs or features are removed.",
    "masked": "Up to a layer, the entity cannot attend to the context.",
    "restored": "As masked, but with the MLP outputs of the clean run.",
    "patched": "The first layer gets the picture's states from a run without context.",
    "random": "A matched random set of features is removed.",
}
PROBED_OUTCOMES = {"scored only": "The probe read log probabilities, and asked for no reply."}


def describe_probed(record: Record) -> TrialSummary:
    """A probe's record, by its intervention and its outcome."""
    where = record.condition
    if "sequence" in where:
        (summary,) = stroop_labels.describe([record])
        return summary._replace(
            condition=", ".join(str(where[k]) for k in ("supernode", "sequence") if k in where)
        )
    outcome = "scored only" if record.response is None else rules_label(record) or UNUSABLE
    answers = "True: {parametric.text} · Context: {contextual.text}".format(**record.candidates)
    layer = f", layer {where['layer']:02}" if "layer" in where else ""
    return TrialSummary(f"{where['modality']}{layer}", outcome, f"{answers} · M: {margin(record):z.3f}")


def probed_prompt(probed: Probed, record: Record, row: Row) -> Prompt:
    """The prompt that a probe's record of this row was made with."""
    if isinstance(row, EntityRow):
        pair = next(pair for pair in row.pairs if pair.pair_id == record.condition["pair_id"])
        context = str(probed.sweep.slice.get("context", "main"))
        return conflict_prompt(row, pair, str(record.condition["modality"]), context)
    return next(benchmark_for(record.task).trials(row, 0, None)).requests[0].prompt
