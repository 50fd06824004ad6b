"""Pictures that are named before they are drawn or read."""

import hashlib
import io
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from PIL import Image
from pydantic_core import core_schema

from vlm_conflict_bench.digests import digest


@dataclass(frozen=True)
class Picture:
    """An RGB image that costs nothing until it is loaded.

    Attributes:
        key: A digest of everything that determines the pixels. Caches and fingerprints rest on it.
        load: Draws or reads the image.
        measure: Gives (width, height) without the cost of `load`. It fetches and checks any file that
            the picture comes from, so a run calls it to find problems before the model is loaded.
        encode: Gives a file that decodes to exactly the pixels of `load`, if one is at hand.
    """

    key: str
    load: Callable[[], Image.Image] = field(compare=False, repr=False)
    measure: Callable[[], tuple[int, int]] = field(compare=False, repr=False)
    encode: Callable[[], bytes] | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, image: Image.Image) -> "Picture":
        """Wrap an RGB image that is already in memory."""
        key = digest(image.mode, image.size, hashlib.sha256(image.tobytes()).hexdigest())
        return cls(key, lambda: image, lambda: image.size)

    def png(self, compress_level: int = 6) -> bytes:
        """The pixels, losslessly encoded."""
        buffer = io.BytesIO()
        self.load().save(buffer, "PNG", compress_level=compress_level)
        return buffer.getvalue()

    def file(self) -> bytes:
        """The picture as a dataset stores it."""
        return self.encode() if self.encode else self.png()

    @classmethod
    def __get_pydantic_core_schema__(cls, _source: Any, _handler: Any) -> core_schema.CoreSchema:
        as_key = core_schema.plain_serializer_function_ser_schema(lambda picture: picture.key)
        return core_schema.is_instance_schema(cls, serialization=as_key)
