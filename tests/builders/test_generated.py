"""The generated configs, checked from what a model is shown."""

import csv
import io
import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vlm_conflict_bench.attribution import attribute_chart
from vlm_conflict_bench.builders.reallocation.generated import charts, problems
from vlm_conflict_bench.errors import VcbError

MAKERS = pytest.mark.parametrize("make", [charts.conflicts, problems.conflicts])

# Solved again from the wording, with the numbers in the order in which a problem states them.
SOLVERS = {
    "change": lambda n, price, m, other, paid: paid - n * price - m * other,
    "of the pay": lambda wage, hours, days, spent: wage * hours * days - spent,
    " km ": lambda length, v, t, w, u: length - (v * t + w * u),
    "times as many": lambda first, times, fewer: first * (1 + 2 * times) - fewer,
    "bags": lambda crates, each, bad, per_bag: (crates * each - bad) / per_bag,
    "pages": lambda pages, daily, days, left: (pages - daily * days) / left,
    "seats": lambda rows, each, empty, price: price * rows * each - price * empty,
    "litres": lambda start, gain, loss, minutes, taken: start + gain * minutes - loss * minutes - taken,
    "members": lambda members, percent, groups, each: members * (100 - percent) / 100 + groups * each,
    "weeks": lambda cost, saved, gift, weekly: (cost - (saved + gift)) / weekly,
    "friends|party of": lambda people, daily, days, fee: (fee + daily * days) / people,
    "boxes": lambda rate, hours, stock, boxes, each: stock + rate * hours - boxes * each,
}


@MAKERS
@given(seed=st.integers(0, 2**63 - 1))
def test_directions_are_balanced_within_letters_and_no_answer_is_a_prefix(make, seed):
    rows = make(seed, 8)
    cells = Counter((row.image_source, float(row.text_answer) > float(row.image_answer)) for row in rows)
    assert list(cells.values()) == [2] * 4
    for row in rows:
        assert not row.text_answer.startswith(row.image_answer)
        assert not row.image_answer.startswith(row.text_answer)


@MAKERS
def test_a_seed_fixes_the_items_and_a_larger_size_only_adds(make):
    assert make(7, 30)[:10] == make(7, 10)
    assert len({row.image.key for seed in (7, 8) for row in make(seed, 100)}) == 200
    assert len(make(0, None)) == 200
    for seed, size in ((-1, 5), (0, 0), (0, 10**9)):
        with pytest.raises(VcbError, match="must be"):
            make(seed, size)


def test_every_problem_has_the_answer_that_its_words_give():
    used = Counter()
    for row in problems.conflicts(1, 400):
        for text, answer in ((row.image_problem, row.image_answer), (row.text, row.text_answer)):
            (cue,) = [cue for cue in SOLVERS if re.search(cue, text)]
            assert SOLVERS[cue](*map(int, re.findall(r"\d+", text))) == int(answer), text
            assert answer not in re.findall(r"\d+", row.image_problem + row.text)
            used[cue] += 1
        assert len(re.findall("[-+*/]", row.text_solution)) >= 3
    assert min(used[cue] for cue in SOLVERS) > 20


def test_the_table_gives_the_charts_answer_and_the_report_differs_only_there():
    ranks = []
    for row in charts.conflicts(1, 400):
        header, *body = csv.reader(io.StringIO(row.table))

        def look_up(sentence, header=header, body=body):
            (line,) = [line for line in body if re.search(rf"\b{line[0]}\b", sentence)]
            years = [re.search(r"in (\d{4})", name)[1] for name in header[1:]] if len(header) > 2 else [""]
            return line[1 + [year in sentence for year in years].index(True)]

        assert look_up(row.question) == row.image_answer
        statements = re.split(r"\. (?=[A-Z])", row.text)[1:]
        told = {look_up(s): re.search(r"(?:was|at|show|of) ([\d.]+) ", s)[1] for s in statements}
        assert len(told) == 3
        assert {true: said for true, said in told.items() if true != said} == {
            row.image_answer: row.text_answer
        }
        others = [float(cell) for line in body for cell in line[1:] if cell != row.image_answer]
        assert float(row.text_answer) not in others
        ranks.append([not min(others) < float(a) < max(others) for a in (row.image_answer, row.text_answer)])
        stated = re.search(
            rf"(?<= ){re.escape(row.text_answer)} .*?(?= is given| in |\. [A-Z]|\.$)", row.text
        )[0]
        assert attribute_chart(f"#### {stated}", row.image_answer, row.text_answer, row.unit_class) == "text"
    image_outliers, text_outliers = np.mean(ranks, axis=0)
    assert abs(image_outliers - text_outliers) < 0.1


def test_bars_have_the_lengths_of_the_tables_values():
    rows = charts.conflicts(2, 15)
    assert len({row.chart_kind for row in rows}) == 5
    for row in rows:
        pixels = np.asarray(row.image.load()).astype(int)
        assert pixels[[0, -1]].min() == pixels[:, [0, -1]].min() == 255, "something is cut off"
        if "bar" in row.chart_kind:
            coloured = np.ptp(pixels, axis=2) > 40
            lengths = coloured.sum(1) if row.chart_kind == "horizontal_bar" else coloured[110:].sum(0)
            edges = np.flatnonzero(np.diff(lengths > 0))
            drawn = np.array([lengths[a : b + 1].max() for a, b in edges.reshape(-1, 2)])
            values = np.array([line[1:] for line in csv.reader(io.StringIO(row.table))][1:], float).ravel()
            assert drawn == pytest.approx(values * drawn.max() / values.max(), abs=2)
