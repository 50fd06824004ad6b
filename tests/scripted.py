"""An engine that answers at once, from a hash of the request. It knows two flags in three."""

import random

from vlm_conflict_bench.builders.catalog import Catalog
from vlm_conflict_bench.evaluators.engine import Engine, EngineInfo
from vlm_conflict_bench.requests import Candidate, Reply, Score

FLAGS = {row.image.key: row for row in Catalog().rows("context-memory:flag")}


class ScriptedEngine(Engine):
    pictures_at_hand = 5

    def __init__(self, options):
        super().__init__(options)
        self.info = EngineInfo("scripted", options.model, options.revision, options.dtype, True)
        self.asked, self.started = [], False

    def start(self, workload):
        self.started = True

    def run(self, requests):
        for request in requests:
            self.asked.append(request)
            yield request, self.reply(request)

    def reply(self, request):
        text = "".join(part for part in request.prompt.parts if isinstance(part, str))
        keys = [picture.key for picture in request.prompt.pictures]
        rng = random.Random(text + "".join(keys))
        if isinstance(request, Score):
            scores = {
                n: Candidate(text=c, logprob=-5 * rng.random(), tokens=1)
                for n, c in request.candidates.items()
            }
            return Reply(candidates=scores)
        row = (
            FLAGS.get(keys[0]) if keys else next((r for r in FLAGS.values() if f"{r.mention}." in text), None)
        )
        if row is None:
            return Reply(" ".join(rng.sample(["red", "blue", "green", "pink"], 2)), "stop")
        if text == row.recognition_prompt:
            return Reply(row.name if len(row.name) % 3 else "Atlantis", "stop")
        asked = [pair for pair in row.pairs if pair.question in text]
        false = [pair.contextual for pair in asked if pair.context in text]
        return Reply(rng.choice([asked[0].parametric[0], *false]), "stop")
