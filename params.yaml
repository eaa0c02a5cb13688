# Each stage has a section, and reruns when it changes. `task`, `teacher` and `student` are shared.
recipe: subgoals
seed: 0                     # decides all randomness
threads: 2                  # results are byte-identical only for the same number
device: auto                # of the language models: cuda or mps if there is one, or else cpu
processes: 1                # that share a language model's training, one for each GPU

task:
  level: UnlockPickup       # any BabyAI level, or your own Task in task/ as module:Class
  subgoal_steps: 16         # the student's time for one instruction
  strict: false             # an instruction fails once the student handles anything else
  held_out: []              # missions with these words, such as [red ball], alone give the score
  curriculum:
    levels: []              # easier levels to master first, in order
    mastery: 0.9            # the success at which the pair moves on
    rehearsal: 0.25         # share of the steps that goes to mastered levels

teacher:
  kind: model               # or a control: table, random, or none (the student gets the mission)
  model: google/flan-t5-small  # a Hugging Face name or a folder; encoder-decoder or causal
  lora_rank: 8
  temperature: 1.0          # of its choice among the instructions
  rename: false             # it sees interchangeable words in a fixed order, so prompts recur
  realtime_feedback: false  # tell it the student's latest advantage in its next prompt
  judges: false             # whether a subgoal is met, as it does anyway for a task with no `met`

student:
  hidden: 128               # units in each of its two layers
  memory: 0                 # units of a GRU, for a task where one observation is not enough

rollouts:
  steps: 16384              # environment steps, rounded down to a multiple of 32
  explore: 0.5              # share of instructions drawn at random

feedback:
  rl: true                  # student to teacher: advantages, which become preference pairs
  llm: true                 # teacher to student, if it judges: what each event follows
  discount: 0.97            # on the task's reward, for each step

preferences:
  min_tries: 5              # a choice makes no pair unless some like it were tried so often
  min_errors: 2.0           # nor does a gap of fewer standard errors
  prompts_per_situation: 6  # situations that differ only in interchangeable words are one

train_teacher:
  steps: 64                 # DPO updates
  batch_prompts: 2          # prompts in an update, each with all its pairs
  learning_rate: 0.002
  beta: 0.5
  choice_weight: 1.0        # on the better instruction's log-probability among the others
  likelihood_weight: 0.1    # on its log-probability among all texts

train_student:
  steps: 65536              # environment steps, rounded down to a multiple of envs
  explore: 0.3              # share of instructions drawn at random
  reward_weight: 1.0        # on the task's reward; 0 leaves it to the teacher
  subgoal_bonus: 1.0        # reward for meeting a subgoal, on top of the task's
  novelty_bonus: 0.0        # for an observation that is new in its episode; the arm `ppo` has it
  envs: 64
  horizon: 32               # steps of each environment between updates
  epochs: 4
  minibatch: 256
  learning_rate: 0.001
  gamma: 0.95
  gae_lambda: 0.9
  clip: 0.2
  entropy_weight: 0.02

evaluate:
  episodes: 500             # fixed held-out episodes, for the reported score
  gate_episodes: 2000       # fresh ones each round, for the gate

promote:
  confidence: 0.95          # of a gain, at 200 gate cases; more cases ask for more
  max_drift_from_parent: 10.0  # KL in nats, for either model
  max_drift_from_start: 20.0
  max_collapse: 0.98        # 1 is a wholly degenerate model
  max_forgetting: 0.1       # the success that may be lost on any one level of a curriculum

# No result depends on the last three sections, so changing them reruns nothing.
cluster:
  address: null             # of a Ray cluster: HOST:PORT, or ray://HOST:PORT from outside it
  workers: null             # at most; null for as many as fit, each with `threads` CPUs

night:
  retries: 2                # further tries of a step that failed; bad input gets none
  retry_seconds: 10         # before the first of them; the wait then doubles
  stage_minutes: 240        # a stage that takes longer is stopped, and has failed
  alert_after: 7            # nights in a row with no promotion that call the webhook

keep:                       # null keeps all; `tandem prune --dry-run` says what would go
  rounds: null              # the latest rounds whose datasets and weights stay on disk
  champions: null           # and the latest champions' rounds, however old
