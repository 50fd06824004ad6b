"""A program written against a release keeps working: its modules, names, parameters and flags are all there."""

import importlib
import re
from functools import reduce

import pytest
import surface


def recorded(release):
    """Each line of the release's table of modules and names, as (module, name, parameters)."""
    for line in (release / "surface.txt").read_text().splitlines():
        if match := re.fullmatch(r"([.\w]*):([.\w]*)(?:\((.*)\))?", line) if line[:3] != "vcb" else None:
            yield surface.PACKAGE + match[1], match[2], None if match[3] is None else match[3].split()


def broken_calls(old, new):
    """The ways in which a call that fitted the `old` parameters may not fit the `new`."""

    def positional(words):
        names = [word.removesuffix("=?") for word in words]
        return names[: next((i for i, name in enumerate(names) if name.startswith("*")), len(names))]

    if positional(new)[: len(positional(old))] != positional(old):
        yield "its positional parameters have changed"
    yield from (f"{word} is gone" for word in old if word != "*" and not {word, f"{word}=?"} & set(new))
    yield from (
        f"{word} is required" for word in new if word not in old and word[0] != "*" and word[-1] != "?"
    )


@pytest.mark.parametrize(
    ("new", "breaks"),
    [
        ("a b=? c=? * d=? e=?", False),
        ("a=? b=? d=?", False),
        ("b=? a * d=?", True),
        ("a b * d=?", True),
        ("a b=?", True),
        ("a b=? * d=? e", True),
        ("a * b=? d=?", True),
    ],
)
def test_the_guard_tells_a_break_from_an_addition(new, breaks):
    assert any(broken_calls(["a", "b=?", "*", "d=?"], new.split())) == breaks


def test_every_module_name_and_parameter_is_still_there(release):
    faults, lines = [], list(recorded(release))
    for module, name, old in lines:
        try:
            value = reduce(getattr, filter(None, name.split(".")), importlib.import_module(module))
        except (ImportError, AttributeError) as error:
            faults.append(f"{module}:{name}: {error}")
        else:
            new = [] if old is None else surface.parameters(value) or []
            faults += [f"{module}:{name}: {fault}" for fault in broken_calls(old or [], new)]
    assert len(lines) > 1000
    assert faults == []


def test_every_command_and_flag_is_still_there(release):
    old, new = (
        {
            words: names.split()
            for words, _, names in (line.partition(":") for line in lines if line[:3] == "vcb")
        }
        for lines in ((release / "surface.txt").read_text().splitlines(), surface.command_lines())
    )
    assert "--model!" in old["vcb eval"]
    for command, names in old.items():
        flags, now = ({name for name in each if name.startswith("-")} for each in (names, new[command]))
        assert {flag.rstrip("!") for flag in flags} <= {flag.rstrip("!") for flag in now}, command
        assert {flag for flag in now if flag.endswith("!")} <= flags, command
        arguments = [name for name in new[command] if name not in now]
        assert len(arguments) >= len(names) - len(flags), command
        assert sum(name.endswith("!") for name in arguments) <= sum(
            n.endswith("!") for n in set(names) - flags
        )
