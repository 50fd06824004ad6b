"""The ablated supernodes' activations by token position (Hu's Figure 6): `positions-CONFIG.json`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from vlm_conflict_bench.api import Named, split
from vlm_conflict_bench.frozen import Frozen
from vlm_conflict_bench.probes.means import difference_of_means
from vlm_conflict_bench.results import Measure


class Side(Frozen):
    """A supernode in the held-out images on one side of its contrast.

    Attributes:
        by_image: Its features' summed activation, as a mean over each image's tokens.
        by_token: That sum at each token, as a mean over the images.
        features: The same for each of the profile's `features` alone.
    """

    by_image: list[float]
    by_token: list[float]
    features: list[list[float]]


class Profile(Frozen):
    """`features` are the layer and number of the few that differ most between `first` and `second`.

    The contrast is `first` minus `second`: II and CI, or the images with and without a colour.
    """

    supernode: str
    contrast: str
    features: list[tuple[int, int]]
    first: Side
    second: Side

    @property
    def side_names(self) -> tuple[str, str]:
        """`first` and `second` in words."""
        colour = self.contrast.partition("-")[2]
        return (self.contrast.replace("-", " "), f"no {colour}") if colour else ("II", "CI")


class Profiles(Frozen):
    """`in_picture` says of each token, from the picture's first to the prompt's last, whether it is the picture's.

    A supernode has no profile if the held-out images lack one side of its contrast.
    """

    in_picture: list[bool]
    supernodes: list[Profile]


def profiles_file(folder: Path, task: str) -> Path:
    """Where a probe's folder keeps them."""
    return folder / f"positions-{split(task)[1]}.json"


def profile_measures(profiles: Profiles) -> Iterator[Named]:
    """Whether each supernode tells its contrast's sides apart in images that it was not found on, and where."""
    for profile in profiles.supernodes:
        where, first, second = {"supernode": profile.supernode}, profile.first, profile.second
        yield "activation_difference", where, difference_of_means(first.by_image, second.by_image, "images")
        difference, images = (
            np.subtract(first.by_token, second.by_token),
            len(first.by_image + second.by_image),
        )
        for tokens, in_picture in (("picture", True), ("text", False)):
            if (own := difference[np.equal(profiles.in_picture, in_picture)]).size:
                yield "activation_difference", where | {"tokens": tokens}, Measure(value=own.mean(), n=images)
