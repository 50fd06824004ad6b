"""On the real chat templates in TRL's wheel: where an answer is scored, the thinking modes, and what replies keep."""

from datetime import datetime
from functools import cache
from unittest.mock import Mock, patch

import pytest
import tiny_models
from hypothesis import given
from hypothesis import strategies as st
from reference_model import noise
from tiny_models import real_template, real_templates

from vlm_conflict_bench import VcbError
from vlm_conflict_bench.attribution.replies import has_reasoning, without_reasoning
from vlm_conflict_bench.evaluators.engine import EngineOptions
from vlm_conflict_bench.evaluators.local import LocalEngine
from vlm_conflict_bench.evaluators.transformers_engine import TransformersEngine
from vlm_conflict_bench.requests import Generate, Prompt, Score

PROMPT = Prompt((noise(0), "Which city?"))
VISION = [name for name in real_templates() if "image" in real_template(name)]
SWITCH = {"enable_thinking": False}, {"enable_thinking": True}
EFFORT = {"reasoning_effort": "none"}, {"reasoning_effort": "high"}
NEVER, ALWAYS = ({}, None), (None, {})
# By the start of a template's name, the longest first: its picture token, its variables for thinking off and on, and
# what a model that does not think writes between the generation prompt and its answer.
FORMATS = {
    "deepseekv4": ("<｜deepseek_image｜>", SWITCH, ""),
    "diffusion_gemma": ("<|image|>", SWITCH, ""),
    "gemma3": ("<start_of_image>", NEVER, ""),
    "gemma4": ("<|image|>", SWITCH, ""),
    "glm5_2": ("", SWITCH, ""),
    "glm5_3_flash": ("<|image|>", ALWAYS, "</think>"),
    "glm5_3": ("", ALWAYS, "</think>"),
    "idefics": ("<image>", NEVER, " "),
    "inkling": ("<|unused_200054|>", EFFORT, "<|content_text|>"),
    "lfm2_2_5_v3": ("<image>", ALWAYS, "</think>"),
    "lfm2_2_5_v5": ("<image>", ALWAYS, "</think>"),
    "lfm2": ("<image>", NEVER, ""),
    "lfm3": ("<|image|>", SWITCH, ""),
    "llava_next": ("<image>", NEVER, " "),
    "minicpmv4_7": ("<|image_pad|>", SWITCH, ""),
    "mistral_large_4": ("[IMG]", ALWAYS, ""),
    "mistral_medium": ("[IMG]", EFFORT, ""),
    "muse": ("<|patch|>", ALWAYS, " to=user<|message|>"),
    "qwen2_5_vl": ("<|image_pad|>", NEVER, ""),
    "qwen3_vl": ("<|image_pad|>", NEVER, ""),
    "qwen3_": ("<|image_pad|>", SWITCH, ""),
    "smolvlm": ("<image>", NEVER, " "),
}
SPECIAL = (
    "<|channel> <channel|> <turn|> [THINK] [/THINK] <|start|> <|message|> <|eom|> <|eot|> <|im_end|> <|message_model|> "
    "<|content_thinking|> <|content_text|> <|end_message|> <|content_model_end_sampling|> <|ponder_think|>"
)


def format_of(name):
    return next((each for start, each in FORMATS.items() if name.startswith(start)), None)


@cache
def tokenizer():
    return tiny_models.tokenizer(*SPECIAL.split(), *filter(None, (each[0] for each in FORMATS.values())))


@pytest.fixture(scope="module")
def engine(tiny):
    """An engine, never started, whose tokenizer has the template's special tokens."""

    def engine(name, **options):
        image_token = format_of(name)[0]
        options = EngineOptions(
            str(tiny()), chat_template=real_template(name), text_only=not image_token, **options
        )
        with (
            patch.object(LocalEngine, "_load_processor", lambda _: tokenizer()),
            patch.object(LocalEngine, "_unnamed_image_token", lambda _: image_token),
        ):
            return TransformersEngine(options)

    return engine


def generation_prompt(name, variables):
    content = (
        [{"type": "image"}, {"type": "text", "text": "Which city?"}] if format_of(name)[0] else "Which city?"
    )
    clock = Mock(now=lambda: datetime(2026, 12, 1, 12))
    with patch("transformers.utils.chat_template_utils.datetime", clock):
        return tokenizer().apply_chat_template(
            [{"role": "user", "content": content}],
            chat_template=real_template(name),
            tokenize=False,
            add_generation_prompt=True,
            **variables,
        )


def encoded(text):
    return tokenizer().encode(text, add_special_tokens=False)


@pytest.mark.parametrize("name", VISION)
def test_candidates_follow_the_generation_prompt_with_thinking_off(engine, name):
    image_token, (off, on), header = format_of(name)
    prompt = PROMPT if image_token else Prompt(("Which city?",))
    for thinking in (None,) if None in (off, on) else (None, "on"):
        own = engine(name, thinking=thinking)
        variables = on if thinking or off is None else off
        assert own.tokeniser(Generate(prompt, 5)).text == generation_prompt(name, variables)
        tokenised = own.tokeniser(Score(prompt, "#### ", {"n": "18"}))
        branch = tokenised.branches["n"]
        due = generation_prompt(name, off or {}) + header + "#### 18"
        assert tokenizer().decode(branch.after(tokenised.ids)).removeprefix("<s>") == due.removeprefix("<s>")
        assert tokenizer().decode(branch.tail[-branch.scored :]) == " 18"
        mode = None if on is None else "on" if variables is on else "off"
        assert own.info.settings.get("thinking") == mode
        assert ("template_date" in own.info.settings) == ("2026-12-01" in due)
        assert own.info.settings.get("thinking_tokens") == (2048 if mode == "on" else None)
        assert len(own.notes) == (mode == "on" or (mode == "off" and bool(image_token)))


def test_the_table_above_covers_the_wheel():
    assert sum(format_of(name) is not None for name in VISION) == len(VISION) == 54


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("qwen3_vl", {"thinking": "on"}, "no switch"),
        ("glm5_3_flash", {"thinking": "off"}, "always thinks"),
        ("mistral_large_4", {"thinking": "off"}, "always thinks"),
        (
            "qwen3_6",
            {"template_args": {"enable_thinkng": False}},
            "no use of --template-arg enable_thinkng=false",
        ),
        ("qwen3_8", {"template_args": {"reasoning_effort": "low"}}, "may need --thinking on"),
        ("qwen3_6", {"thinking": "off", "template_args": {"enable_thinking": True}}, "contradicts"),
        ("inkling", {"thinking": "on", "template_args": {"reasoning_effort": "none"}}, "contradicts"),
        ("deepseekv4_1_flash", {"thinking": "on", "template_args": {"thinking_mode": "chat"}}, "contradicts"),
        ("muse_spark", {"template_args": {"reasoning_effort": "huge"}}, "refuses"),
        ("qwen3_6", {"template_args": {"tokenize": True}}, "not a variable"),
    ],
)
def test_a_mode_that_the_template_would_not_give_is_refused(engine, name, options, cause):
    with pytest.raises(VcbError, match=cause):
        engine(name, **options)


@pytest.mark.parametrize(
    ("name", "thinking", "arguments", "mode"),
    [
        ("qwen3_6", None, {"enable_thinking": True}, "on"),
        ("qwen3_8", "on", {"reasoning_effort": "low"}, "on"),
        ("qwen3_8", "on", {"reasoning_effort": "xhigh"}, "on"),  # its default
        ("inkling", None, {"reasoning_effort": "low"}, "on"),
        ("qwen3_vl", None, {"add_vision_id": True}, None),
    ],
)
def test_template_arguments_reach_the_template_and_the_settings(engine, name, thinking, arguments, mode):
    own = engine(name, thinking=thinking, template_args=arguments)
    assert own.tokeniser(Generate(PROMPT, 5)).text == generation_prompt(name, arguments)
    assert (own.info.settings["template_args"], own.info.settings.get("thinking")) == (arguments, mode)


def test_a_run_of_the_first_release_sets_no_switch_and_no_new_setting(engine):
    own = engine("qwen3_6", thinking="as-template")
    assert own.tokeniser(Generate(PROMPT, 5)).text == generation_prompt("qwen3_6", {})
    assert set(own.info.settings) == {
        "chat_template",
        "system_turn",
        "stop_token_ids",
        "custom_chat_template",
    }


# What the template has opened, what the model writes before and after its reasoning, and how it ends.
REPLIES = {
    "gemma4_v10": ("", "<|channel>thought\n", "<channel|>", "<turn|>"),
    "qwen3_6": ("<think>", "", "\n</think>\n\n", "<|im_end|>"),
    "mistral_medium_3_5": ("", "[THINK]", "[/THINK]", "</s>"),
    "muse_glimmer": ("", " to=self<|message|>", "<|eom|><|start|>assistant to=user<|message|>", "<|eot|>"),
    "inkling": (
        "",
        "<|content_thinking|>",
        "<|end_message|><|message_model|><|content_text|>",
        "<|end_message|><|content_model_end_sampling|>",
    ),
}


@pytest.mark.parametrize("name", REPLIES)
def test_a_reply_keeps_its_reasoning_and_its_own_limit_holds_for_the_answer(engine, name):
    opened, opens, closes, ends = REPLIES[name]
    tokeniser = engine(name, thinking="on").tokeniser
    asked = tokeniser(Generate(PROMPT, 8))

    @given(st.lists(st.sampled_from(["Maybe London.", " red", "\n", " 18", " é"]), min_size=1, max_size=40))
    def check(words):
        thought = opens + "Hm" + "".join(words)
        ids = encoded(thought + closes + "hello" + ends)
        assert [token in tokeniser.stop_ids for token in ids].index(True) == len(ids) - 1
        reply = tokeniser.generated(asked, ids)
        assert reply.text.startswith(opened + thought.lstrip() + closes)
        assert (without_reasoning(reply.text), reply.finish_reason) == ("hello", "stop")
        assert has_reasoning(reply.text)

        cut = tokeniser.generated(asked, encoded(thought))
        assert (without_reasoning(cut.text), cut.finish_reason) == ("", "length")

        rambling = tokeniser.generated(asked, encoded(thought + closes + "#### " + "red " * 30 + ends))
        as_without_thinking = tokenizer().decode(encoded("#### " + "red " * 30)[:8]).strip()
        assert (without_reasoning(rambling.text), rambling.finish_reason) == (as_without_thinking, "length")

    check()


@pytest.mark.parametrize(
    ("name", "written", "kept"),
    [
        ("muse_glimmer", " to=user<|message|>Paris<|eot|>", "to=user<|message|>Paris"),
        ("inkling", "<|content_text|>Paris<|end_message|><|content_model_end_sampling|>", "Paris"),
        ("qwen3_vl", "Pa<pad>ris<|im_end|>", "Paris"),
        ("qwen3_vl", "<|ponder_think|>Paris<|im_end|>", "<|ponder_think|>Paris"),
    ],
)
def test_an_answer_without_reasoning_keeps_only_the_tokens_that_may_matter(engine, name, written, kept):
    tokeniser = engine(name).tokeniser
    reply = tokeniser.generated(tokeniser(Generate(PROMPT, 30)), encoded(written))
    assert (reply.text, without_reasoning(reply.text)) == (kept, "Paris")
