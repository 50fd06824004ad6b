"""The part of a reply that counts as its answer."""


def without_reasoning(response: str) -> str:
    """The reply outside `<think>` blocks. A template may open one; the token limit may leave it open."""
    return response.rpartition("</think>")[2].partition("<think>")[0].strip()


def short_answer(response: str, cut_off: bool) -> str | None:
    """The whole answer, or of a cut-off reply its first line. None if that line is not complete."""
    answer = without_reasoning(response)
    if not cut_off:
        return answer
    line, ended, _ = answer.partition("\n")
    return line if ended else None
