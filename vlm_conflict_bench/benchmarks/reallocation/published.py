"""The paper's figures, and how far they can be compared with a run's.

`published.csv` holds the results of Ghosh, Gupta and Wang (© 2026 The Authors, CC BY 4.0): their tables, and the
median margins of their released trials.
"""

from importlib.resources import files

from vlm_conflict_bench.api import Paper

PUBLISHED = files(__package__) / "published.csv"
_ON_THE_HUB = (
    "HuggingFaceM4/Idefics3-8B-Llama3",
    "OpenGVLab/InternVL2-8B",
    "Qwen/Qwen2-VL-2B-Instruct",
    "Qwen/Qwen2.5-VL-7B-Instruct",
    "llava-hf/llava-onevision-qwen2-7b-ov-hf",
    "llava-hf/llava-v1.6-mistral-7b-hf",
    "microsoft/Phi-3.5-vision-instruct",
)
PAPER = Paper(
    title="Ghosh, Gupta and Wang, Which Source Wins?",
    url="https://arxiv.org/abs/2608.17205",
    hub_names={name.partition("/")[2]: name for name in _ON_THE_HUB},
)

_CREDIT = f"{PAPER.title} (arXiv 2608.17205; results CC BY 4.0)"
_ANSWERS = "The runs' generated answers are not quite comparable: their parser mends the paper's"
_COMPARABILITY = {
    "arithmetic-degradation:gsm8k": "This benchmark's runs leave out 15 items with equal answers, and otherwise "
    f"their likelihood results are comparable. {_ANSWERS}, and their replies may be four times as long.",
    "arithmetic-degradation:svamp": "This benchmark's runs are not quite comparable: their images are drawn at 22 px, "
    "and the paper's evidently at 10 px.",
    "chartqa-conflict:chart": "This benchmark's runs leave out three items with wrong answers, and otherwise their "
    f"likelihood results are comparable. {_ANSWERS}.",
    "chartqa-conflict:table": "This benchmark's runs are not quite comparable: the paper's tables had a longer prompt.",
}


def provenance(task: str) -> str:
    """Whose figures stand beside a task's, and how far the two can be compared."""
    if task not in _COMPARABILITY:
        return f"The task follows {_CREDIT}, which has no figures for this data."
    return f"Published figures are from {_CREDIT}, on its full data. {_COMPARABILITY[task]}"
