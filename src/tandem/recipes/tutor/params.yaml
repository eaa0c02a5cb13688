# Each stage has a section, and reruns when it changes. `task`, `teacher` and `student` are shared.
recipe: tutor
seed: 0                     # decides all randomness
threads: 2                  # results are byte-identical only for the same number
device: auto                # of the language models: cuda or mps if there is one, or else cpu
processes: 1                # that share a language model's training, one for each GPU

task:
  prompts: data/train.jsonl # a file under data/, a dataset's name, or a list of those
  columns: {}               # for other names than the usual ones, such as {prompt: Task}
  encoding: null            # of the file, if it is neither Unicode nor Windows-1252
  test: null                # a file whose rows give the score; else a tenth of the prompts do
  split: words              # by which they are held out; text, if punctuation is the task
  system: null              # a system prompt for rows with none, or a file under data/ that holds it
  tools: null               # a JSON file under data/ of OpenAI's tool schemas, for rows with none;
                            # or module:attribute, a list of functions, which Tandem runs
  environment: null         # module:Class, with `reset`, `get_reward`, and its other methods as tools
  turns: 8                  # of a model that calls those, at most
  call_seconds: 10          # for one call
  result_characters: 1000   # of its result; the rest is cut
  examples: null            # a file whose rows end with the right answer
  guarded: null             # a file of cases; the gate refuses a candidate that breaks one
  reward: exact             # module:function, exact, json, tool_call, judges or environment
  verified: 1.0             # an answer with this reward or more is right
  tokens: 80                # at most, in an answer or a turn
  warm_start:               # on the examples, before round 1; the baseline gets it too
    examples: 256           # at most; the rounds rehearse all
    tool_calls: 8           # if they call each tool so often, no model is shown the schemas
    epochs: 6
    learning_rate: 0.002
    batch_prompts: 8
    teacher_epochs: 8       # if there are more examples than it is shown
    teacher_steps: 224      # at most, of four examples each
    teacher_learning_rate: 0.001
  panel: null               # for `judges`, as {models: [NAME]}, with any setting of `tandem judge`
  endpoints:                # for a teacher that is named MODEL@URL
    concurrency: 4
    max_calls: 10000        # in each stage

teacher:
  model: HuggingFaceTB/SmolLM2-1.7B-Instruct  # a Hugging Face name or a folder; MODEL@URL is not trained
  notes: null               # text that only the teacher sees, or a file under data/ that holds it
  nearest: 6                # solved cases that it is shown
  max_tokens: 3072          # its context; a case that needs more is left out
  lora_rank: 16
  int8: true                # on an x86 CPU, which is two or three times as fast

student:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  max_tokens: 2048
  lora_rank: 16
  int8: true                # to sample and train; its score is always that of float32

rollouts:
  prompts: 192              # those with most to teach are the likeliest
  answers: 4                # sampled for each, or a greedy one if the reward cannot tell
  temperature: 1.0
  server:                   # a command that serves the student's {adapter} or {gguf}, to sample them

feedback:
  rl: true                  # false freezes the teacher, as its warm start left it
  cases: 160                # that the teacher answers; one that it failed before counts as four
  min_pairs: 40             # the teacher trains once so many of its mistakes have a right answer
  questions: 8              # unsolved cases that are put first in MLflow, for a person to correct

preferences:
  teacher_pairs: 64         # at most

train_teacher:              # DPO
  epochs: 1
  batch_prompts: 4
  learning_rate: 0.0005
  beta: 0.1
  likelihood_weight: 0.5    # on the log-probability of the better correction

train_student:
  steps: 96
  batch_prompts: 4
  max_repeats: 5            # of one answer in a round
  learning_rate: 0.0007
  policy_weight: 0.5        # on the policy gradient's loss, beside that of rehearsal
  clip: 0.2

evaluate:
  prompts: 200              # fixed held-out prompts, for the reported score
  gate_prompts: 120         # others, for the gate
  repairs: 32               # of the student's failures on those, for a new teacher's trial

promote:
  confidence: 0.95          # of a gain, at 200 gate cases; more cases ask for more
  max_drift_from_parent: 5.0  # KL in nats for each token, for either model
  max_drift_from_start: 8.0
  max_collapse: 0.9         # 1 is a wholly degenerate model

# No stage reads the last four sections, so changing them reruns nothing.
inbox:
  log: true                 # whether `tandem serve` logs requests, for the next round to learn from
  filter: null              # module:function, which changes or drops each row before it is stored

cluster:
  address: null             # of a Ray cluster: HOST:PORT, or ray://HOST:PORT from outside it
  workers: null             # at most; null for as many as fit, each with `threads` CPUs

night:
  retries: 2                # further tries of a step that failed; bad input gets none
  retry_seconds: 10         # before the first of them; the wait then doubles
  stage_minutes: 240        # a stage that takes longer is stopped, and has failed
  alert_after: 7            # nights in a row with no promotion that call the webhook
  max_calls: null           # to all endpoints in one night
  max_tokens: null          # that they read and write

keep:                       # null keeps all; `tandem prune --dry-run` says what would go
  rounds: null              # the latest rounds whose datasets and weights stay on disk
  champions: null           # and the latest champions' rounds, however old
