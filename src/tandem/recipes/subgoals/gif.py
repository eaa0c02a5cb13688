"""A GIF of a pair at work, captioned with the teacher's instructions."""

import textwrap
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from tandem.recipes.interface import Episode, Job, Pair, Turn
from tandem.recipes.subgoals.lesson import School
from tandem.recipes.subgoals.params import SubgoalsParams
from tandem.recipes.subgoals.records import Stretch
from tandem.recipes.subgoals.world import ACTION_NAMES, Array
from tandem.seeds import derive

EPISODES = 3
MAX_STEPS = 200  # of each episode
WIDTH = 528
_LINE, _MARGIN, _COLUMNS = 24, 10, 56


def play(job: Job[SubgoalsParams], pair: Pair, out: Path) -> list[Episode]:
    """Shows the first few held-out episodes as they come, failures included."""
    school, taught = School(job), job.params.teacher.kind != "none"
    speaker = "Teacher" if taught else "No teacher"
    scenes: list[tuple[Array, list[str], list[str], int]] = []
    episodes = []
    for episode in range(EPISODES):
        seed = derive(job.params.seed, "play", episode)
        lesson = school.lesson(pair, "score", seed, size=1, render=True, record=True)
        mission = textwrap.wrap(f"Mission: {lesson.world.missions[0]}", _COLUMNS)
        steps = 0
        while len(lesson.active) and steps < MAX_STEPS:
            caption = textwrap.wrap(f"{speaker}: {lesson.underway[0].instruction}", _COLUMNS)
            scenes.append((lesson.world.frame(), mission, caption, 300))
            lesson.step()
            steps += 1
        ending = {True: "Solved", False: "Failed", None: "Still going"}[lesson.successes.get(0)]
        outcome = f"{ending} after {steps} steps"
        scenes.append((lesson.world.frame(), mission, [outcome], 1500))
        turns = [turn for stretch in lesson.stretches for turn in _turns(stretch)]
        spoken = [turn for turn in turns if taught or turn.role == "student"]
        episodes.append(Episode(lesson.world.missions[0], outcome, spoken))

    above = max(len(mission) for _, mission, _, _ in scenes)
    below = max(len(caption) for _, _, caption, _ in scenes)
    frames = [_draw(*scene[:3], above, below) for scene in scenes]
    durations = [scene[3] for scene in scenes]
    frames[0].save(out, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    return episodes


def _turns(stretch: Stretch) -> tuple[Turn, Turn]:
    actions = ", ".join(ACTION_NAMES[action] for action in stretch.actions)
    ending = "met the subgoal" if stretch.met else "did not meet it"
    return (
        Turn("teacher", stretch.prompt, stretch.instruction),
        Turn("student", stretch.instruction, f"{actions}: {ending}"),
    )


def _draw(
    pixels: Array, mission: list[str], caption: list[str], above: int, below: int
) -> Image.Image:
    """The grid between `above` lines for the mission and `below` lines for the caption."""
    height = pixels.shape[0] * WIDTH // pixels.shape[1]
    top = above * _LINE + 2 * _MARGIN
    image = Image.new("RGB", (WIDTH, top + height + below * _LINE + 2 * _MARGIN))
    image.paste(Image.fromarray(pixels).resize((WIDTH, height), Image.Resampling.NEAREST), (0, top))
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(size=18)
    for lines, start, colour in ((mission, 0, "white"), (caption, top + height, "gold")):
        for n, line in enumerate(lines):
            draw.text((_MARGIN, start + _MARGIN + n * _LINE), line, colour, font)
    return image
