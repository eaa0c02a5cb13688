"""The few things that Tandem asks of git."""

import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from tandem.errors import Failure

# Set inside hooks, where they would point every command at another repository.
_REDIRECTS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_STAND_IN = {"NAME": "Tandem", "EMAIL": "tandem@localhost"}


class Git:
    def __init__(self, root: Path) -> None:
        self._root = root

    def __call__(self, *args: str | Path, stdin: str = "", env: Mapping[str, str] = {}) -> str:
        result = self._run(args, stdin, env)
        if result.returncode:
            raise Failure(f"git failed in {self._root}: {result.stderr.decode().strip()}")
        return result.stdout.decode().strip()

    def ask(self, *args: str) -> str | None:
        """The output of a command whose failure is an answer too."""
        result = self._run(args)
        return None if result.returncode else result.stdout.decode().strip()

    def read(self, names: Sequence[str]) -> list[str | None]:
        """The text of each REVISION:PATH, or None where there is none, in one call."""
        out = self._run(("cat-file", "--batch"), "".join(f"{name}\n" for name in names)).stdout
        texts: list[str | None] = []
        start = 0
        for _ in names:
            end = out.index(b"\n", start)
            size = out[start:end].split()[-1]
            start = end + 1
            if size.isdigit():
                texts.append(out[start : start + int(size)].decode("utf-8-sig"))
                start += int(size) + 1
            else:
                texts.append(None)
        return texts

    def commit(
        self,
        folder: Path,
        paths: Sequence[Path],
        unless_ignored: Sequence[Path],
        message: str,
        tag: str | None = None,
    ) -> None:
        """Commit the given paths as they are in `folder`, on top of HEAD.

        A private index keeps out whatever the user has staged. The branch and the tag move in one
        transaction, so there is never one without the other.
        """
        head = self.ask("rev-parse", "--verify", "--quiet", "HEAD")
        with tempfile.TemporaryDirectory() as scratch:
            env = {
                **self._identity(),
                "GIT_INDEX_FILE": f"{scratch}/index",
                "GIT_DIR": self("rev-parse", "--absolute-git-dir"),
                "GIT_WORK_TREE": str(folder),
            }
            there = Git(folder)
            there("read-tree", head or "--empty", env=env)
            there("add", "--all", "--force", "--", *paths, env=env)
            for path in unless_ignored:
                if there._run(("check-ignore", "--quiet", path), env=env).returncode:
                    there("add", "--all", "--", path, env=env)
            tree = there("write-tree", env=env)
            parents = ("-p", head) if head else ()
            commit = there("commit-tree", tree, *parents, stdin=message + "\n", env=env)
            updates = f"update HEAD {commit} {head}\n" if head else f"create HEAD {commit}\n"
            if tag:
                tagger = there("var", "GIT_COMMITTER_IDENT", env=env)
                text = f"object {commit}\ntype commit\ntag {tag}\ntagger {tagger}\n\n{message}\n"
                updates += f"create refs/tags/{tag} {there('mktag', stdin=text, env=env)}\n"
            there("update-ref", "-m", message.splitlines()[0], "--stdin", stdin=updates, env=env)

    def _identity(self) -> dict[str, str]:
        """A stand-in for each role that git has no name for."""
        return {
            f"GIT_{role}_{part}": value
            for role in ("AUTHOR", "COMMITTER")
            if self.ask("var", f"GIT_{role}_IDENT") is None
            for part, value in _STAND_IN.items()
        }

    def _run(
        self, args: Sequence[str | Path], stdin: str = "", env: Mapping[str, str] = {}
    ) -> subprocess.CompletedProcess[bytes]:
        inherited = {key: value for key, value in os.environ.items() if key not in _REDIRECTS}
        try:
            return subprocess.run(
                ["git", *args],
                cwd=self._root,
                env=inherited | dict(env),
                input=stdin.encode(),
                capture_output=True,
                check=False,
            )
        except FileNotFoundError:
            raise Failure("Tandem needs git, and it is not on the PATH. Install it.") from None
