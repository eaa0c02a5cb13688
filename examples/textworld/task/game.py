"""One of TextWorld's games (arXiv 1806.11532). `task.environment` is `game:Game`."""

import re

import textworld


class Game:
    def reset(self, game: str, **_):
        # With `last_action`, the game counts as moves only the commands that it carries out.
        wanted = textworld.EnvInfos(won=True, verbs=True, moves=True, last_action=True)
        self._world = textworld.start(game, wanted)
        self._state, self._is_over = self._world.reset(), False

    def act(self, command: str) -> str:
        """Does one thing in the game.

        Args:
            command: Such as 'go east'.
        """
        if self._is_over:
            raise ValueError("The game is over.")
        # The game would also obey 'look, then save', and write a file for the next episode to load.
        verb, *words = command.lower().split() or [""]
        if verb not in self._state.verbs or "then" in words or re.search(r"[^\w '-]", command):
            raise ValueError("Give one command, which begins with a verb that the game knows.")
        moves = self._state.moves
        self._state, _, self._is_over = self._world.step(command)
        said = " ".join(self._state.feedback.split())
        said = re.split(r"(?<=[.!?]) |(?<==-)", said)[0]  # the room's name, or the first sentence
        if self._state.moves == moves:
            raise ValueError(said)
        return "You have won." if self._state.won else said

    def get_reward(self) -> float:
        return float(self._state.won)
