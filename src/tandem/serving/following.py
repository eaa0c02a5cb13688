"""Keeps today's champion loaded. A request goes on with the one that it began with."""

import threading
from copy import deepcopy
from typing import NamedTuple

from tandem.errors import explain
from tandem.exports.student import Student
from tandem.lm.model import LanguageModel
from tandem.lm.scoring import packs
from tandem.progress import say
from tandem.workspace.workspace import Workspace

LOOK_SECONDS, RETRY_SECONDS = 1.0, 30.0


class Served(NamedTuple):
    student: Student
    lm: LanguageModel


class Follower:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._closed = workspace, threading.Event()
        self._commit = workspace.git("rev-parse", "HEAD")
        self.served = self._load(Student(workspace))
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _follow(self) -> None:
        while not self._closed.wait(LOOK_SECONDS):
            try:
                self._look()
            except Exception as error:  # whatever the workspace's state, the server must go on
                say(f"Warning: still serving round {self.served.student.round}. {explain(error)}")
                self._closed.wait(RETRY_SECONDS)

    def _look(self) -> None:
        """An earlier round that someone has checked out is no rollback."""
        commit = self._workspace.git("rev-parse", "HEAD")
        if commit != self._commit and self._workspace.git.branch():
            if _identity(new := Student(self._workspace)) != _identity(self.served.student):
                self.served = self._load(new)
            self._commit = commit

    @staticmethod
    def _load(student: Student) -> Served:
        lm = student.load()
        lm.tokenizer = deepcopy(lm.tokenizer)  # the hub's is shared, and bears one thread at a time
        packs(lm)  # which needs it, once
        say(f"The champion is round {student.round}.")
        return Served(student, lm)


def _identity(student: Student) -> object:
    params = student.params
    return student.round, student.system, student.tools, params.student, params.answer_tokens
