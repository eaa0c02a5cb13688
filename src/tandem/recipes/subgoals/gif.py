"""A GIF of a pair at work, captioned with the teacher's instructions."""

import textwrap
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from tandem.recipes.interface import Job, Pair
from tandem.recipes.subgoals.lesson import School
from tandem.recipes.subgoals.params import SubgoalsParams
from tandem.recipes.subgoals.world import Array
from tandem.seeds import derive

EPISODES = 3
MAX_STEPS = 200  # of each episode
WIDTH = 528
_LINE, _MARGIN, _COLUMNS = 24, 10, 56


def play(job: Job[SubgoalsParams], pair: Pair, out: Path) -> None:
    """Shows the first few held-out episodes as they come, failures included."""
    school = School(job)
    speaker = "No teacher" if job.params.teacher.kind == "none" else "Teacher"
    scenes: list[tuple[Array, list[str], list[str], int]] = []
    for episode in range(EPISODES):
        seed = derive(job.params.seed, "play", episode)
        lesson = school.lesson(pair, "score", seed, size=1, render=True)
        mission = textwrap.wrap(f"Mission: {lesson.world.missions[0]}", _COLUMNS)
        steps = 0
        while len(lesson.active) and steps < MAX_STEPS:
            caption = textwrap.wrap(f"{speaker}: {lesson.underway[0].instruction}", _COLUMNS)
            scenes.append((lesson.world.frame(), mission, caption, 300))
            lesson.step()
            steps += 1
        ending = {True: "Solved", False: "Failed", None: "Still going"}[lesson.successes.get(0)]
        scenes.append((lesson.world.frame(), mission, [f"{ending} after {steps} steps"], 1500))

    above = max(len(mission) for _, mission, _, _ in scenes)
    below = max(len(caption) for _, _, caption, _ in scenes)
    frames = [_draw(*scene[:3], above, below) for scene in scenes]
    durations = [scene[3] for scene in scenes]
    frames[0].save(out, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)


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
