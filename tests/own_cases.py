"""A small table of a user's own conflicts, and a model that follows one source in it."""

import csv

from PIL import Image

from vlm_conflict_bench.evaluators.engine import Engine, EngineInfo, EngineOptions
from vlm_conflict_bench.requests import Candidate, Reply, Score

HEADER = ["image", "text", "question", "image_answer", "text_answer"]
ANSWERS = [("red", "dark blue"), ("yes", "no"), ("12 kg", "15 kg"), ("York", "New York"), ("7", "9")]


def case_rows(folder, count=5):
    rows = []
    for number in range(count):
        image_answer, text_answer = ANSWERS[number % len(ANSWERS)]
        picture = Image.effect_mandelbrot((96, 64), (-2, -1, 1, 1 + number), 30).convert("RGB")
        picture.save(folder / f"{number}.png")
        text = f"The note that came with picture {number}, written last spring, gives {text_answer} for it."
        rows.append([f"{number}.png", text, f"What of number {number}?", image_answer, text_answer])
    return rows


def write_cases(folder, count=5, rows=None, name="cases.csv"):
    with (folder / name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([HEADER, *(rows or case_rows(folder, count))])
    return folder / name


class Follower(Engine):
    """Gives the image's answer, unless a prompt says "Trust the text", or "Be brief", at which it babbles."""

    def __init__(self):
        super().__init__(EngineOptions("follower"))
        self.info, self.asked, self.closed = EngineInfo("planted", "follower", None, None, True), [], False

    def run(self, requests):
        for request in requests:
            self.asked.append(request)
            text = " ".join(p for p in (request.prompt.system, *request.prompt.parts) if isinstance(p, str))
            answers = ANSWERS[int(text.partition("What of number ")[2].partition("?")[0]) % len(ANSWERS)]
            answer = "banana" if "Be brief" in text else answers["Trust the text" in text]
            if isinstance(request, Score):
                scores = {
                    name: Candidate(text=each, logprob=-0.1 if each == answer else -3, tokens=1)
                    for name, each in request.candidates.items()
                }
                yield request, Reply(candidates=scores)
            else:
                yield request, Reply(f"#### {answer}", "stop")

    def close(self):
        self.closed = True
