"""The one loop behind all five algorithms: collect, estimate advantages, take clipped steps."""

import shutil
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tandem.datasets.records import read_json, write_json
from tandem.learning.statistics import known_mean
from tandem.lm.tree import Tokens
from tandem.progress import Ticker, plot
from tandem.recipes.adapters import tuner_for
from tandem.recipes.guided import warm_start
from tandem.recipes.guided.algorithms import Mode, mode_of
from tandem.recipes.guided.critic import Critic
from tandem.recipes.guided.episodes import Collector, Episode
from tandem.recipes.guided.objective import Objective
from tandem.recipes.guided.params import GuidedParams
from tandem.recipes.guided.rewards import Reward
from tandem.recipes.guided.task import read_cases
from tandem.recipes.interface import Job, Report
from tandem.recipes.texts import left_out
from tandem.text.cases import Case

PROGRESS, CRITICS = "progress.json", "critics"


class Trainer:
    def __init__(self, job: Job[GuidedParams]) -> None:
        self._job, self._settings, self._parent = job, job.params.train_student, job.parent.student
        self._cases, self._tuner = read_cases(job.params), tuner_for(job, "student")
        self.lm = self._tuner.lm
        self.collector = Collector(job, self.lm, Reward(job.params.task, self._cases, job.cache))
        self._critics: dict[str, Critic] = {}
        file = self._parent / PROGRESS
        self._iteration = int(read_json(file)["iterations"]) if file.exists() else 0

    def train(self, out: Path) -> Report:
        settings, curve = self._settings, list[dict[str, float]]()
        queue = cycle(self._cases.each("training", self._job.seed()))
        ticker = Ticker(settings.iterations, "iterations")
        with self._tuner:
            for step in range(1, settings.iterations + 1):
                mode = mode_of(settings, self._iteration, self._job.seed("mode", step))
                cases = list(islice(queue, settings.episodes))
                episodes = self.collector.collect(mode, cases, step)
                row = self._describe(mode, episodes) | self.learn(mode, episodes, step)
                plot(curve, {"step": step * settings.episodes, **row})
                self._iteration += 1
                ticker.tick(step, f"{mode.name}, reward {row['reward']:.3f}")

        metrics = {
            "episodes": settings.iterations * settings.episodes,
            "steps": sum(row["steps"] for row in curve),
            "abstained": sum(row["abstained"] for row in curve),
            "clipped_share": known_mean(row["clipped_share"] for row in curve),
            "too_long": len(self._cases.too_long),
        }
        if not metrics["steps"]:
            note = (
                "The student stays as it is: there was no signal, since within each iteration its "
                f"episodes had the same reward or none. {metrics['clipped_share']:.0%} of them ran "
                "into task.tokens."
            )
            return Report(metrics, curve, note=note)
        self._save(out)
        return Report(metrics, curve, note=left_out(self._cases).strip())

    def learn(self, mode: Mode, episodes: Sequence[Episode], step: int) -> dict[str, float]:
        """One iteration. With equal rewards a step would only follow the critic's errors."""
        if not episodes:
            return {"steps": 0, "loss": np.nan, "value_error": np.nan}
        critic, settings = self._critic(mode, episodes[0].features.shape[1]), self._settings
        with torch.no_grad():
            values = [critic(episode.features) for episode in episodes]
        gains = [x.advantages(value, settings) for x, value in zip(episodes, values, strict=True)]

        def rolled_out(parts: Sequence[Tensor]) -> Tensor:
            return torch.cat([part[x.k :] for x, part in zip(episodes, parts, strict=True)])

        features = rolled_out([episode.features for episode in episodes])
        critic.fit(features, rolled_out(gains) + rolled_out(values), self._job.seed("critic", step))

        own = [(x, gain[x.own]) for x, gain in zip(episodes, gains, strict=True) if x.drawn]
        losses = self._improve(own, step) if len({x.reward for x, _ in own}) > 1 else []
        error = rolled_out(gains).square().mean().item()
        return {"steps": len(losses), "loss": known_mean(losses), "value_error": error}

    def _improve(self, own: list[tuple[Episode, Tensor]], step: int) -> list[float]:
        """Each episode comes with the advantages of the learner's own tokens."""
        settings, temperature, losses = self._settings, self._job.params.student.temperature, []
        spread, centre = torch.std_mean(torch.cat([gain for _, gain in own]))
        luck = np.random.default_rng(self._job.seed("batches", step))
        for _ in range(settings.epochs):
            order = luck.permutation(len(own))
            for batch in np.array_split(order, -(-len(own) // settings.batch_episodes)):
                samples = [
                    x.sample((gain - centre) / (spread + 1e-8), self._reference(x.case, luck))
                    for x, gain in (own[i] for i in batch)
                ]
                loss = Objective(samples, temperature, settings.clip, settings.supervised_weight)
                losses.append(self._tuner.step(loss, samples, [x.size for x in samples])["loss"])
        return losses

    def _reference(self, case: Case, luck: np.random.Generator) -> Tokens | None:
        """One of the case's, if the supervised term is on."""
        if not case.references or not self._settings.supervised_weight:
            return None
        reference = case.references[luck.integers(len(case.references))]
        asked = warm_start.question(self.lm, case.prompt, reference, self._job.params.task.tokens)
        prompt, (ids,) = self.lm.encode(asked.prompt, list(asked.completions), verbatim=True)
        return Tokens(prompt, ids if asked.ends else ids[:-1] or ids)

    def _critic(self, mode: Mode, features: int) -> Critic:
        if (name := mode.rolls_out) not in self._critics:
            folder, rate = self._parent / CRITICS / name, self._settings.critic_learning_rate
            self._critics[name] = Critic(features, rate, folder, self._job.seed("critic", name))
        return self._critics[name]

    def _describe(self, mode: Mode, episodes: Sequence[Episode]) -> dict[str, float]:
        ends = self.lm.ends
        return {
            "reward": known_mean(episode.reward for episode in episodes),
            "kl": known_mean(x for e in episodes for x in e.log_ratios[e.own].tolist()),
            "tokens": known_mean(len(episode.tokens.completion) for episode in episodes),
            "own_tokens": known_mean(episode.drawn for episode in episodes),
            "clipped_share": known_mean(x.tokens.completion[-1] not in ends for x in episodes),
            "guide_rolls_out": int(mode.rolls_out == "guide"),
            "abstained": self._settings.episodes - len(episodes),
        }

    def _save(self, out: Path) -> None:
        """A critic that this round did not need passes on as it is."""
        self._tuner.save(out)
        write_json(out / PROGRESS, {"iterations": self._iteration})
        for name, critic in self._critics.items():
            critic.save(out / CRITICS / name)
        for folder in self._parent.glob(f"{CRITICS}/*"):
            if folder.name not in self._critics:
                shutil.copytree(folder, out / CRITICS / folder.name, copy_function=shutil.copyfile)
