"""`vcb build`: from a dataset's name to its folder."""

from pathlib import Path

from vlm_conflict_bench.builders.catalog import Catalog
from vlm_conflict_bench.builders.folder import ConfigEntry
from vlm_conflict_bench.builders.writing import index_for, write_config
from vlm_conflict_bench.evaluators.planning import check_pictures, sample
from vlm_conflict_bench.progress import Bars, say
from vlm_conflict_bench.tasks import split


def build(
    name: str, out: str | Path, *, entities: str | Path | None = None, limit: int | None = None
) -> dict[str, ConfigEntry]:
    """Write `DATASET[:CONFIG]` to a folder. With a limit, only the items that an evaluation would take."""
    catalog, out = Catalog(entities), Path(out)
    tasks, notes = catalog.choose([name])
    for note in notes:
        say(note)
    index_for(out, split(tasks[0])[0])
    rows = {task: sample(task, catalog.rows(task), limit) if limit else catalog.rows(task) for task in tasks}
    for each in rows.values():
        check_pictures(each)
    with Bars("rows") as bars:
        steps = {task: bars.add(task, len(rows[task])) for task in tasks}
        return {task: write_config(out, task, rows[task], steps[task]) for task in tasks}
