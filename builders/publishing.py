"""`vcb publish`: a built dataset goes to the Hugging Face Hub, in one commit with a tag."""

import re
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, errors
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from vlm_conflict_bench.builders.cards import LICENCE, PLACE
from vlm_conflict_bench.builders.folder import INDEX, DatasetFolder, Index
from vlm_conflict_bench.builders.validation import validate
from vlm_conflict_bench.digests import digest
from vlm_conflict_bench.errors import VcbError, first_line
from vlm_conflict_bench.progress import Bars, say

_KIND = "dataset"


def publish(
    path: str | Path,
    repo: str,
    *,
    tag: str | None = None,
    private: bool = False,
    replace: bool = False,
    dry_run: bool = False,
) -> str:
    """Validate and upload a folder, and give its address, `OWNER/NAME@TAG`. A dry run needs no network.

    Shards go up one by one and the Hub keeps those that arrived, so the same call resumes. Readers see
    nothing until the one commit at the end.
    """
    if not Path(path).is_dir():
        raise VcbError(f"There is no folder {path}.")
    folder = DatasetFolder(Path(path))
    index = folder.index
    tag = tag or f"v-{digest(_fingerprints(index))[:12]}"
    _check_names(repo, tag)
    names = [name for entry in index.configs.values() for name in (*entry.shards, entry.lock) if name]
    names += [INDEX, LICENCE, "README.md"]
    if missing := [name for name in names if not (folder.path / name).is_file()]:
        raise VcbError(f"{path} lacks {missing[0]}: build it again.")
    validate(folder, public=not private)
    if dry_run:
        for name in names:
            say(f"{(folder.path / name).stat().st_size / 1e6:10,.1f} MB  {name}")
        return f"{repo}@{tag}"
    try:
        _upload(folder, names, repo, tag, private, replace)
    except VcbError:
        raise
    except errors.HfHubHTTPError as error:
        if error.response.status_code in (401, 403):
            raise VcbError(
                f"You may not write to {repo}: check its name, and run `hf auth login`."
            ) from error
        raise VcbError(f"The Hub refused {repo}: {error.server_message or first_line(error)}") from error
    except Exception as error:  # the client's transports, in Python and in Rust, share no base class
        raise VcbError(
            f"The upload to {repo} stopped ({first_line(error)}). The same command resumes it."
        ) from error
    return f"{repo}@{tag}"


def _check_names(repo: str, tag: str) -> None:
    try:
        validate_repo_id(repo)
        repo.index("/")
    except ValueError:
        raise VcbError(f"--repo takes OWNER/NAME, not {repo!r}.") from None
    if not re.fullmatch(r"\w+([.-]\w+)*", tag, re.ASCII) or tag == "main":
        raise VcbError(f"--tag takes a name such as v1.0, not {tag!r}.")


def _fingerprints(index: Index) -> dict[str, str]:
    return {f"{index.dataset}:{name}": entry.fingerprint for name, entry in index.configs.items()}


def _published(api: HfApi, repo: str, revision: str | None) -> dict[str, str]:
    """The fingerprints that a revision holds."""
    if not api.file_exists(repo, INDEX, repo_type=_KIND, revision=revision):
        return {}
    return _fingerprints(DatasetFolder.find(f"{repo}@{revision or 'main'}").index)


def _upload(
    folder: DatasetFolder, names: list[str], repo: str, tag: str, private: bool, replace: bool
) -> None:
    api, ours = HfApi(), _fingerprints(folder.index)
    api.create_repo(repo, repo_type=_KIND, private=private, exist_ok=True)
    remote = api.dataset_info(repo)
    if private and not remote.private:
        raise VcbError(f"{repo} exists and is public: make it private on the Hub, or choose another name.")
    if tag in {each.name for each in api.list_repo_refs(repo, repo_type=_KIND).tags}:
        if _published(api, repo, tag) != ours:
            raise VcbError(f"{repo} already has other data under the tag {tag}: choose another --tag.")
        say(f"{repo} already holds this data under the tag {tag}.")
        return
    there = {file.rfilename for file in remote.siblings or ()}
    theirs = _published(api, repo, remote.sha)
    lost = sorted(theirs.keys() - ours.keys() if theirs else there - {".gitattributes"})
    if lost and not replace:
        raise VcbError(
            f"{repo} holds {lost[0]}, which is not from this folder. Give --replace to overwrite it."
        )

    card = (folder.path / "README.md").read_text(encoding="utf-8").replace(PLACE, repo).encode()
    additions = [CommitOperationAdd(n, card if n == "README.md" else folder.path / n) for n in names]
    with Bars("files") as bars:
        advance = bars.add("uploading", len(additions))
        for addition in additions:
            api.preupload_lfs_files(repo, [addition], repo_type=_KIND, free_memory=False)
            advance(1)
    stale = [
        CommitOperationDelete(n) for n in sorted(there - set(names)) if n.startswith(("data/", "locks/"))
    ]
    commit = api.create_commit(
        repo,
        [*additions, *stale],
        commit_message=f"Publish {folder.index.dataset} {tag}",
        commit_description="\n".join(f"{task} {fingerprint}" for task, fingerprint in ours.items()),
        repo_type=_KIND,
        parent_commit=remote.sha,
    )
    api.create_tag(repo, tag=tag, revision=commit.oid, repo_type=_KIND)
