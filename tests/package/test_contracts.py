"""The contract checks pass what is sound, and catch what is not."""

import random
from dataclasses import replace

import pytest

import vlm_conflict_bench as vcb
from vlm_conflict_bench import api
from vlm_conflict_bench.evaluators.engine import EngineOptions
from vlm_conflict_bench.requests import Reply
from vlm_conflict_bench.testing import DummyEngine, check_benchmark, check_engine


@pytest.mark.parametrize("can_score", [True, False])
def test_the_dummy_engine_keeps_the_contract(can_score):
    engine = DummyEngine(EngineOptions("any", engine_args={"can_score": can_score}))
    check_engine(engine)
    assert engine.info.can_score == can_score


def changing(change):
    return lambda pairs: ((request, change(reply)) for request, reply in pairs)


def rescored(logprob):
    return changing(
        lambda r: replace(
            r,
            candidates={
                n: c.model_copy(update={"logprob": logprob(c.logprob)}) for n, c in r.candidates.items()
            },
        )
    )


FAULTS = {
    "exactly once": lambda pairs: (pair for n, pair in enumerate(pairs) if n != 1),
    "finish_reason": changing(lambda reply: replace(reply, finish_reason=None)),
    "at most 0": rescored(abs),
    "answer alike": rescored(lambda logprob: logprob - random.random()),
    "cannot be loaded": changing(lambda reply: Reply("A cat.", "stop") if reply.error else reply),
    "so far ahead": lambda pairs: iter(list(pairs)),
}


@pytest.mark.parametrize(("promise", "spoil"), FAULTS.items(), ids=FAULTS)
def test_a_faulty_engine_is_caught(promise, spoil):
    class Faulty(DummyEngine):
        def run(self, requests):
            return spoil(super().run(requests))

    with pytest.raises(AssertionError, match=promise):
        check_engine(Faulty())


@pytest.mark.parametrize(
    ("old", "new", "promise"),
    [
        ("", "", None),
        ("random.Random(0)", "random.Random()", "same rows"),
        ("api.shuffled(rows)", "random.sample(rows, len(rows))", "same order"),
        ("max_tokens=32", "max_tokens=random.randrange(10**6)", "same trials"),
        ('Image.new("RGB"', 'Image.new("L"', "RGB"),
        ("api.KeyEstimate(metric)", "api.KeyEstimate(metric + 's')", "headlines"),
    ],
)
def test_the_example_keeps_the_contract_and_a_spoilt_one_is_caught(plugin, old, new, promise):
    vcb.load_plugins([plugin(old, new)])
    if promise is None:
        check_benchmark(api.spec_for("counting-conflict"))
        return
    with pytest.raises(AssertionError, match=promise):
        check_benchmark(api.spec_for("counting-conflict"))
