"""An interval must not depend on rounding, which differs between machines and with the order of the trials."""

import numpy as np
import pytest

from vlm_conflict_bench.metrics.crossed import CONFOUNDED, CrossedDesign, indicators


def mean_of(values, effects):
    n = len(values)
    return CrossedDesign(np.full(n, 1 / n), np.ones((n, 1)), np.zeros(n), effects).measure(values)


def test_the_order_of_the_trials_changes_no_interval():
    rng, confounded = np.random.default_rng(0), 0
    for _ in range(1000):
        n = rng.integers(3, 7)
        word_1, ink_1, word_2, ink_2 = rng.integers(0, 4, (4, n))
        effects = [indicators(4 * word_1 + ink_1), indicators(word_1, ink_1)]
        effects += [indicators(4 * word_2 + ink_2), indicators(word_2, ink_2)]
        values, order = rng.normal(size=n), rng.permutation(n)
        one, other = mean_of(values, effects), mean_of(values[order], [effect[order] for effect in effects])
        assert (one.low, one.warnings) == (pytest.approx(other.low), other.warnings)
        confounded += CONFOUNDED in one.warnings
    assert confounded > 5


def test_an_effect_that_cannot_be_told_from_noise_brings_a_warning():
    values = np.array([1.0, 2.0, 4.0, 8.0, 9.0, 12.0])
    plain, measure = mean_of(values, []), mean_of(values, [indicators(range(6), [0] * 6)])
    half = 2.570582 * values.std(ddof=1) / np.sqrt(6)  # Student's t with five degrees of freedom
    assert plain.high - plain.value == pytest.approx(half)
    assert measure.high > plain.high
    assert (plain.warnings, measure.warnings) == ((), (CONFOUNDED,))
