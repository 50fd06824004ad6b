"""A reference to a function in a later layer of the package, which is imported only when it is called."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any


@dataclass(frozen=True)
class Deferred:
    """Calls `MODULE:FUNCTION` of this package, with `arguments` before the caller's own."""

    name: str
    arguments: tuple[Any, ...] = ()

    def __call__(self, *more: Any) -> Any:
        return resolve_name(f"{__package__}.{self.name}")(*self.arguments, *more)
