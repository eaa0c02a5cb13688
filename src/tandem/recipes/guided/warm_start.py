"""Round 0's adapters: supervised training on the references."""

from pathlib import Path

from tandem.lm.hub import find_revision
from tandem.lm.midtext import tokenise
from tandem.lm.model import LanguageModel, load
from tandem.lm.scoring import Question
from tandem.lm.warm_start import cached, teach
from tandem.progress import say
from tandem.recipes.adapters import Adapters
from tandem.recipes.guided.params import GuidedParams
from tandem.recipes.guided.task import Cases
from tandem.recipes.interface import Job
from tandem.seeds import derive


def _warm(job: Job[GuidedParams], role: str) -> Path | None:
    params, model = job.params, job.params.model(role)
    if not params.task.starts_warm or (role == "teacher" and not params.teacher.warm_start):
        return None
    settings, seed = params.task.warm_start, derive(params.seed, "warm start")
    examples = [
        (params.teacher.reads(case.prompt) if role == "teacher" else case.prompt, reference)
        for case in Cases(params.task).draw("training", seed=seed)
        for reference in case.references
    ][: settings.steps * settings.batch_prompts]

    def fill(out: Path) -> None:
        say(f"    Warm start of the {role} on {len(examples):,} references")
        lm = load(model.model, None, model.max_tokens)
        questions = [question(lm, *example, params.task.tokens) for example in examples]
        teach(lm, questions, settings, model.lora_rank, seed, out)

    base = [model.model, find_revision(model.model, f"{role}.model"), model.max_tokens]
    inputs = [base, model.lora_rank, settings.model_dump(), params.task.tokens, seed, examples]
    return cached(job.cache, inputs, fill)


def question(lm: LanguageModel, prompt: str, reference: str, tokens: int) -> Question:
    """A reference that is too long gives its beginning, and does not teach the model to stop."""
    ids, cuts = tokenise(lm, text := f" {reference}")
    if len(ids) < tokens:
        return Question(prompt, (text,), ends=True, verbatim=True)
    start = cuts.get(max((k for k in cuts if k <= tokens), default=0), text[:2])
    return Question(prompt, (start,), ends=False, verbatim=True)


ADAPTERS = Adapters(_warm)
