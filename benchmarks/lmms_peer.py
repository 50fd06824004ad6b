"""lmms-eval's vLLM back end, on a vLLM that is already running. Needs `lmms-eval==0.7.3` and `filelock<4`."""

from collections.abc import Callable, Sequence
from typing import Any
from unittest.mock import patch

from vlm_conflict_bench.requests import Generate


def lmms_eval_on(llm: Any, model: str, requests: Sequence[Generate]) -> Callable[[], list[str]]:
    """A function that runs the requests as one batch, which is lmms-eval's fastest setting.

    Its pictures are made beforehand and its harness is skipped, both in its favour.
    """
    from lmms_eval.api.instance import Instance
    from lmms_eval.models.chat.vllm import VLLM

    limit = max(request.max_tokens for request in requests)
    with patch("lmms_eval.models.simple.vllm.LLM", return_value=llm):
        peer = VLLM(
            model,
            batch_size=len(requests),
            max_new_tokens=limit,
            trust_remote_code=False,
            disable_log_stats=True,
        )
    contents = [
        [
            {"type": "text", "text": p} if isinstance(p, str) else {"type": "image", "url": p.load()}
            for p in r.prompt.parts
        ]
        for r in requests
    ]
    peer.task_dict = {"task": {"test": [[{"role": "user", "content": content}] for content in contents]}}
    instances = [
        Instance(
            request_type="generate_until",
            arguments=("", lambda messages: messages, {"max_new_tokens": limit}, number, "task", "test"),
            idx=0,
            metadata={"task": "task", "doc_id": number, "repeats": 1},
        )
        for number in range(len(requests))
    ]
    return lambda: [result.text.strip() for result in peer.generate_until(instances)]
