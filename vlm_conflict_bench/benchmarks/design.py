"""Which trials a run has, beside the main ones."""

from vlm_conflict_bench.rows import Frozen


class Design(Frozen):
    """Part of a run's settings.

    Attributes:
        controls: Whether the control trials are run.
        variants: The interventions on the prompt that are run, by name.
        judged: Whether a judge grades recall, so that the conflicts of every recognised entity are asked.
    """

    controls: bool = False
    variants: tuple[str, ...] = ()
    judged: bool = False
