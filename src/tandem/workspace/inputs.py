"""Decides where each file that a round can read is recorded: in git, in DVC, or not at all.

Only secrets are read without being recorded. Whatever else cannot be recorded is refused.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pathspec import GitIgnoreSpec

from tandem import credentials
from tandem.datasets.records import replace_file
from tandem.errors import BadInput
from tandem.workspace.git import Git
from tandem.workspace.layout import DATA, REQUIRED, ROUND, is_within, overlap
from tandem.workspace.pipeline import Pipeline

MAX_GIT_BYTES = 10_000_000  # a larger file goes to DVC, wherever it is
_GITIGNORE, _DVCIGNORE = Path(".gitignore"), Path(".dvcignore")
_LITTER = ("__pycache__", "*.pyc", ".DS_Store", ".ipynb_checkpoints", ".*_cache", "*.swp", "*~")
# Lines that are added to any that the workspace has.
RULES = {
    _GITIGNORE: (
        *("/parent", "/round/", "/.tandem/", "/mlflow.db*", "/mlruns/", "/dvc_plots/", "/inbox/"),
        *("/champion.*", "/compare.png", "/round-*.html", *_LITTER, *credentials.NAMES),
    ),
    _DVCIGNORE: ("/.tandem", "/mlruns", "/inbox", *_LITTER, *credentials.NAMES),
    Path(".gitattributes"): ("* -text",),  # changed line endings would change DVC's hashes
}


@dataclass
class Inputs:
    """Paths are relative to the workspace."""

    places: list[Path]  # the files and folders that all the others are in
    files: list[Path] = field(default_factory=list)  # all that is recorded
    secrets: list[Path] = field(default_factory=list)
    unseen: list[Path] = field(default_factory=list)  # .dvcignore lists them, so no stage gets them
    pointers: list[Path] = field(default_factory=list)  # .dvc files that there are already
    to_dvc: list[Path] = field(default_factory=list)  # what needs one
    to_git: list[Path] = field(default_factory=list)


def find_inputs(root: Path, pipeline: Pipeline) -> Inputs:
    """It changes nothing."""
    places = list(dict.fromkeys([*REQUIRED, *RULES, *pipeline.inputs]))
    held = {x: y for x, y in pipeline.pointers.items() if any(overlap(x, z) for z in places)}
    found = Inputs([*places, *held, *held.values()], pointers=list(held.values()))
    for path, pointer in held.items():
        if not (root / path).exists():
            raise BadInput(
                f"{root / path} is missing. Get it with 'dvc pull', or delete {pointer}."
            )
    unseen = GitIgnoreSpec.from_lines(_lines(root, _DVCIGNORE, RULES[_DVCIGNORE]))
    for path in sorted({x for place in found.places for x in _walk(root, place, unseen)}):
        if credentials.is_secret_file(root / path, root):
            found.secrets.append(path)
        elif unseen.match_file(f"{path}{'/' * (root / path).is_dir()}"):
            found.unseen.append(path)
        elif not is_within(path, pipeline.outputs):
            found.files.append(path)

    taken = [*held, *pipeline.outputs]
    for path in found.files:
        in_dvc = is_within(path, held) or (is_within(path, [DATA]) and not _is_bookkeeping(path))
        if not (root / path).is_file() or ((root / path).is_symlink() and not in_dvc):
            raise BadInput(
                f"{root / path} is a link or no plain file, so a round cannot record it. Put a "
                "copy there. Only under data/ may a link name a file."
            )
        if not is_within(path, held) and (in_dvc or (root / path).stat().st_size > MAX_GIT_BYTES):
            # The largest folder of data/ that holds nothing which DVC has already.
            folders = reversed(path.parents[:-1]) if in_dvc else ()
            free = (x for x in folders if not any(overlap(x, other) for other in taken))
            found.to_dvc.append(next(free, path))
    found.to_dvc = list(dict.fromkeys(found.to_dvc))
    found.to_git = [x for x in found.files if not is_within(x, [*held, *found.to_dvc])]
    _refuse_for_git(root, found.to_git)
    return found


def add_rules(root: Path, inputs: Inputs | None = None, outputs: Iterable[Path] = ()) -> None:
    """Keep git from what DVC holds, and both from secrets that their names do not give away."""
    more: dict[Path, list[Path]] = {}
    if inputs:
        named = GitIgnoreSpec.from_lines(credentials.NAMES)
        secrets = [path for path in inputs.secrets if not named.match_file(f"{path}/")]
        in_dvc = [path for path in (*inputs.to_dvc, *outputs) if not is_within(path, [ROUND])]
        more = {_GITIGNORE: [*secrets, *in_dvc], _DVCIGNORE: secrets}
    for file, rules in RULES.items():
        own = ("/" + re.sub(r"[][\\*?!#]", r"\\\g<0>", str(path)) for path in more.get(file, ()))
        if (lines := _lines(root, file, (*rules, *own))) != _lines(root, file):
            replace_file(root / file, "\n".join([*lines, ""]))


def _lines(root: Path, file: Path, more: Iterable[str] = ()) -> list[str]:
    text = (root / file).read_text("utf-8", "surrogateescape") if (root / file).exists() else ""
    return [*(lines := text.splitlines()), *(line for line in more if line not in lines)]


def _walk(root: Path, path: Path, unseen: GitIgnoreSpec) -> Iterator[Path]:
    """It enters no link and no ignored folder. Of a nested repository it gives just the files."""
    if (
        (root / path).is_dir()
        and not (root / path).is_symlink()
        and not unseen.match_file(f"{path}/")
    ):
        for child in (root / path).iterdir():
            if child.name not in (".git", ".dvc"):
                yield from _walk(root, path / child.name, unseen)
    elif (root / path).exists() or (root / path).is_symlink():
        yield path


def _is_bookkeeping(path: Path) -> bool:
    return path.name in (".gitkeep", _GITIGNORE.name) or path.suffix == ".dvc"


def _refuse_for_git(root: Path, files: list[Path]) -> None:
    git = Git(root)
    ignored = set(git.ignored(path for path in files if not _is_bookkeeping(path)))
    if hidden := ignored and ignored - set(git.files("HEAD")):
        raise BadInput(
            f"git ignores {root / min(hidden)}, so a round cannot record it. Stop ignoring it, "
            f"move it under data/, or list it in {_DVCIGNORE} to keep it from the rounds."
        )
    for path in files:
        if line := credentials.line_with_key((root / path).read_text(encoding="latin-1")):
            raise BadInput(
                f"{root / path}, line {line} holds a key, which would be recorded. Read it from "
                "the environment or from task/.env instead."
            )
