"""What every engine must do, whatever its model."""

import math
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from itertools import islice

from PIL import Image

from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.evaluators.engine import Engine
from vlm_conflict_bench.pictures import Picture
from vlm_conflict_bench.requests import Generate, Prompt, Reply, Request, Score

_ENDLESS = 1000


def check_engine(engine: Engine, tolerance: float = 1e-3) -> None:
    """Start an engine, and raise `AssertionError` at the first promise that it breaks. The caller closes it.

    This cannot tell whether the scores are the model's: compare some with a plain forward pass as well.

    Args:
        engine: One that has been made, but not started.
        tolerance: How far, in nats, a score may move with the order and company of its request.
    """
    requests = _requests(engine.info.can_score)
    for request in requests:
        engine.check(request)
    engine.start(lambda: requests)
    check_running_engine(engine, tolerance)


def check_running_engine(engine: Engine, tolerance: float = 1e-3) -> None:
    """As `check_engine`, for an engine that has been started."""
    requests = _requests(engine.info.can_score)
    _expect(not list(engine.run([])), "give no reply to no request")
    first = _answered(engine, requests)
    for request, reply in first.items():
        _check_reply(request, reply)
    for again in (requests[::-1], requests[-1:]):
        for request, reply in _answered(engine, again).items():
            _expect(_same(reply, first[request], tolerance), "answer alike in any order and company")
    _check_bad_picture(engine, requests[0])
    _check_endless_stream(engine)
    _check_reply(requests[0], _answered(engine, requests[:1])[requests[0]])


def _requests(can_score: bool) -> list[Request]:
    one, other = (Picture.of(Image.new("RGB", (64, 48), colour)) for colour in ("red", "blue"))
    prompts = [
        Prompt((one, "Which colour is this?")),
        Prompt((other, "Which colour is this?")),
        Prompt(("The capital of France is",), system="Answer in one word."),
    ]
    scorings = [Score(prompt, "", {"short": "Red", "long": "Blue, of course"}) for prompt in prompts]
    return [*(Generate(prompt, 4) for prompt in prompts), *(scorings if can_score else ())]


def _answered(engine: Engine, requests: Sequence[Request]) -> dict[Request, Reply]:
    pairs = list(engine.run(iter(requests)))
    _expect(
        Counter(r for r, _ in pairs) == Counter(requests), "yield each request that it is given exactly once"
    )
    return dict(pairs)


def _check_reply(request: Request, reply: Reply) -> None:
    _expect(reply.error is None, f"answer a sound request, but it says: {reply.error}")
    if isinstance(request, Generate):
        _expect(
            isinstance(reply.text, str) and reply.finish_reason in ("stop", "length"),
            "give a text and its finish_reason",
        )
        return
    texts = {name: each.text for name, each in reply.candidates.items()}
    _expect(
        reply.text is None and texts == dict(request.candidates),
        "score exactly the candidates, and give no text",
    )
    sound = (-math.inf < each.logprob <= 1e-3 and each.tokens > 0 for each in reply.candidates.values())
    _expect(all(sound), "give each candidate a finite log probability of at most 0, and its number of tokens")


def _same(reply: Reply, other: Reply, tolerance: float) -> bool:
    if (reply.text, reply.candidates.keys()) != (other.text, other.candidates.keys()):
        return False
    return all(
        abs(each.logprob - other.candidates[name].logprob) <= tolerance
        for name, each in reply.candidates.items()
    )


def _check_bad_picture(engine: Engine, sound: Request) -> None:
    def unreadable() -> Image.Image:
        raise VcbError("The picture is missing.")

    broken = Generate(Prompt((Picture("unreadable", unreadable, lambda: (8, 8)), "What is this?")), 4)
    promise = "make a picture that cannot be loaded an error of its request, and go on with the others"
    try:
        replies = _answered(engine, [broken, sound])
    except VcbError as error:
        raise AssertionError(f"An engine must {promise}.") from error
    _expect(bool(replies[broken].error) and replies[broken].text is replies[sound].error is None, promise)


def _check_endless_stream(engine: Engine) -> None:
    def stream() -> Iterator[Request]:
        yield from (Generate(Prompt(("Hi",)), 1) for _ in range(_ENDLESS))
        _expect(False, "read requests only so far ahead as keeps the model busy")

    replies = engine.run(stream())
    _expect(len(list(islice(replies, 3))) == 3, "answer a long stream of requests")
    if isinstance(replies, Generator):
        replies.close()


def _expect(holds: bool, promise: str) -> None:
    if not holds:
        raise AssertionError(f"An engine must {promise}.")
