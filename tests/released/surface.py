"""Lists what a program can use of the installed package: modules, names, parameters and flags.

`python tests/released/surface.py > tests/released/COMMIT/surface.txt`, run in a checkout of a release, records it.
"""

import ast
import importlib
import inspect
import pkgutil
from pathlib import Path

import typer

PACKAGE = "vlm_conflict_bench"


def defined_names(module):
    """The names without an underscore that a module defines or hands on, as opposed to those that it only uses."""
    names = list(getattr(module, "__all__", ()))
    for node in ast.parse(Path(module.__file__).read_text(encoding="utf-8")).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.append(node.name)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            names += [n.id for target in targets for n in ast.walk(target) if isinstance(n, ast.Name)]
        elif isinstance(node, ast.ImportFrom):
            names += [alias.name for alias in node.names if alias.name == alias.asname]
    return sorted({name for name in names if not name.startswith("_")})


def parameters(value):
    """A callable's parameters, as in `run out=? * limit=?`, where `=?` stands for a default. Otherwise None."""
    if not (inspect.isroutine(inspect.unwrap(value)) or inspect.isclass(value)):
        return None
    try:
        found = inspect.signature(value).parameters.values()
    except ValueError:  # of a built-in type
        return None
    words = []
    for parameter in found:
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        if parameter.kind is parameter.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        words.append(stars + parameter.name + ("" if parameter.default is parameter.empty else "=?"))
    return words


def _line(name, value):
    words = parameters(value) if getattr(value, "__module__", "").startswith(PACKAGE) else None
    return name if words is None else f"{name}({' '.join(words)})"


def _members(cls):
    """What our own classes give it, and not pydantic or the standard library."""
    own = [base for base in cls.__mro__ if base.__module__.startswith(PACKAGE)]
    return sorted({n for base in own for n in vars(base) if not n.startswith(("_", "model_"))})


def python_lines():
    """`MODULE`, `MODULE:NAME` and `MODULE:CLASS.MEMBER`, each with its parameters if it can be called."""
    package = importlib.import_module(PACKAGE)
    found = (info.name for info in pkgutil.walk_packages(package.__path__, f"{PACKAGE}."))
    for path in sorted(path for path in [PACKAGE, *found] if "._" not in path):
        module, short = importlib.import_module(path), path.removeprefix(PACKAGE)
        yield f"{short}:"
        for name in defined_names(module):
            value = getattr(module, name)
            yield _line(f"{short}:{name}", value)
            if inspect.isclass(value) and value.__module__ == path:
                yield from (_line(f"{short}:{name}.{m}", getattr(value, m)) for m in _members(value))


def command_lines(command=None, words="vcb"):
    """Each command with its arguments in order, and then its flags. A `!` marks one that is required."""
    command = command or typer.main.get_command(importlib.import_module(f"{PACKAGE}.cli").app)
    names = [name + "!" * each.required for each in command.params for name in each.opts]
    yield f"{words}: {' '.join(sorted(names, key=lambda name: name.startswith('-')))}".strip()
    for name, inner in getattr(command, "commands", {}).items():
        yield from command_lines(inner, f"{words} {name}")


if __name__ == "__main__":
    print(*python_lines(), *command_lines(), sep="\n")
