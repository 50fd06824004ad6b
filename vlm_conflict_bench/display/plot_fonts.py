"""The fonts of the plots."""

import atexit
import shutil
import tempfile
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COMMON = [*range(0x180), *range(0x391, 0x3CA), *range(0x2010, 0x2027), *map(ord, "ℓ−≤≥←→")]
"""The code points of Latin and Greek letters, and of the usual punctuation and signs."""


@cache
def families() -> list[str]:
    """Return the font families of a plot's text: the common letters of DejaVu Sans, and the whole of it for others.

    Matplotlib reduces a font anew for each PDF, and with the whole font that takes half of the PDF's time.
    """
    from fontTools import subset
    from matplotlib import get_data_path
    from matplotlib.font_manager import fontManager

    folder = Path(tempfile.mkdtemp(prefix="vcb-fonts-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    options = subset.Options(legacy_kern=True, notdef_outline=True, glyph_names=True)
    options.drop_tables += ["GSUB", "GPOS", "GDEF", "MATH", "FFTM"]
    for face in ("", "-Bold", "-Oblique", "-BoldOblique"):
        font = subset.load_font(Path(get_data_path(), "fonts", "ttf", f"DejaVuSans{face}.ttf"), options)
        subsetter = subset.Subsetter(options)
        subsetter.populate(unicodes=_COMMON)
        subsetter.subset(font)
        for name in font["name"].names:
            name.string = str(name).replace("DejaVu", "DejaVuCommon") if name.nameID else name.string
        font.save(path := folder / f"common{face}.ttf")
        fontManager.addfont(path)
    return ["DejaVuCommon Sans", "DejaVu Sans"]


def add_wide_font(figure: "Figure") -> bool:
    """Give each Chinese, Japanese or Korean text of a figure a font that has its letters. Return whether it has any."""
    from matplotlib.text import Text

    texts = [text for text in figure.findobj(Text) if max(text.get_text(), default="") >= "\u2e80"]
    for text in texts:
        text.set_fontfamily([*families(), _wide_font()])
    return bool(texts)


@cache
def _wide_font() -> str:
    from matplotlib.font_manager import fontManager, get_font

    path = str(files("noto_cjk_sans_jp_regular") / "NotoSansCJKjp-Regular.otf")
    fontManager.addfont(path)
    return str(get_font(path).family_name)
