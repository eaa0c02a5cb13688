"""The default student's PPO on the default level, against Stable-Baselines3.

Both get the same inputs, two shared layers, environments, horizon, minibatch and epochs, and learn
from the task's reward alone. With subgoals, which are drawn at random so that no language model is
timed, Tandem also sets and checks those.
"""

from typing import Any

from peers.defaults import default_job
from peers.race import Done, Work

JOB = default_job()
STEPS = JOB.params.train_student.steps
LEVEL = f"BabyAI-{JOB.params.task.level}-v0"


def tandem(subgoals: bool = False) -> Work:
    from tandem.learning.optimizer import resume_adam
    from tandem.recipes.subgoals.simulator import Simulator
    from tandem.recipes.subgoals.training import train_ppo

    kind = "random" if subgoals else "none"
    settings, simulator = JOB.params.train_student, Simulator(default_job({"teacher.kind": kind}))
    student = simulator.student(JOB.parent.student)
    optimizer = resume_adam(student, settings.learning_rate, None)
    course = simulator.course(JOB.parent, 0, settings.envs)
    return lambda: Done(int(train_ppo(student, optimizer, course, settings, 0)[-1]["step"]))


def sb3_on_minigrid() -> Work:
    import gymnasium
    from stable_baselines3.common.vec_env import DummyVecEnv

    def make() -> Any:
        env = gymnasium.make(f"minigrid:{LEVEL}", disable_env_checker=True)
        return gymnasium.wrappers.FilterObservation(env, ["image"])

    # Its docs advise one process for environments as light as these.
    return _sb3(DummyVecEnv([make] * JOB.params.train_student.envs))


def sb3_on_envpool() -> Work:
    from peers.sb3 import Pool

    return _sb3(Pool(LEVEL, JOB.params.train_student.envs))


def _sb3(envs: Any) -> Work:
    from stable_baselines3 import PPO

    from peers.sb3 import Body, Features

    settings = JOB.params.train_student
    model = PPO(
        "MlpPolicy",
        Features(envs),
        learning_rate=settings.learning_rate,
        n_steps=settings.horizon,
        batch_size=settings.minibatch,
        n_epochs=settings.epochs,
        gamma=settings.gamma,
        gae_lambda=settings.gae_lambda,
        ent_coef=settings.entropy_weight,
        policy_kwargs={
            "features_extractor_class": Body,
            "features_extractor_kwargs": {"features_dim": JOB.params.student.hidden},
            "net_arch": [],
        },
        seed=0,
        device="cpu",
    )
    model.learn(0)  # the first reset is set-up, as it is for Tandem
    return lambda: Done(model.learn(STEPS, reset_num_timesteps=False).num_timesteps)
