"""One of TextWorld's games (arXiv 1806.11532). `task.environment` is `game:Game`."""

import re

import textworld


class Game:
    def reset(self, game: str, **_):
        self._world = textworld.start(game, textworld.EnvInfos(won=True, verbs=True))
        self._state, self._is_over = self._world.reset(), False

    def act(self, command: str) -> str:
        """Does one thing in the game.

        Args:
            command: Such as 'go east', 'take key from box', 'unlock door with key' or 'look'.
        """
        if self._is_over:
            return "The game is over."
        # The game would also obey 'look, then save', and write a file for the next episode to load.
        verb, *words = command.lower().split() or [""]
        if verb not in self._state.verbs or "then" in words or re.search(r"[^\w '-]", command):
            return f"Give one command, which begins with one of: {', '.join(self._state.verbs)}."
        self._state, _, self._is_over = self._world.step(command)
        said = self._state.feedback.rpartition(">")[0]  # the rest is its status line
        return "You have won." if self._state.won else " ".join(said.split())

    def get_reward(self) -> float:
        return float(self._state.won)
