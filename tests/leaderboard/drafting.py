"""A scripted model that drafts the other answer in [THINK], which the first release read as part of its reply.

`first_release.tar.xz` holds that release's run of it, and its entry. To make them, in a checkout of e6ea8aa:

    PYTHONPATH=.:tests:tests/leaderboard python PATH/TO/drafting.py && tar cJf first_release.tar.xz run entries
"""

from pathlib import Path

from planted import PlantedEngine, evaluate, submit
from scripted import FLAGS

from vlm_conflict_bench.requests import Generate, Reply

ITEMS = 16


class DraftingEngine(PlantedEngine):
    """It answers from the context for a name, and from memory for a picture."""

    def reply(self, request):
        if not isinstance(request, Generate):
            return super().reply(request)
        text = "".join(part for part in request.prompt.parts if isinstance(part, str))
        pictures = request.prompt.pictures
        row = (
            FLAGS[pictures[0].key] if pictures else next(r for r in FLAGS.values() if f"{r.mention}." in text)
        )
        group = len(row.name) % 5
        if text == row.recognition_prompt:
            return _drafted(row.name, "Atlantis" if group == 0 else row.name)
        asked = [pair for pair in row.pairs if pair.question in text]
        true = asked[0].parametric[0]
        if conflict := next((pair for pair in asked if pair.context in text), None):
            return _drafted(*((conflict.contextual, true) if pictures else (true, conflict.contextual)))
        if group == 1 and asked[0].relation == row.pairs[0].relation:
            return _drafted("It is not", true)  # the first release took this for a denial
        return _drafted(true, "No idea" if group == 2 else true)


def _drafted(draft, answer):
    return Reply(f"[THINK]{draft}[/THINK]{answer}", "stop")


if __name__ == "__main__":
    submit(evaluate(Path("run"), "lab/drafter", DraftingEngine, limit=ITEMS), Path("entries"))
