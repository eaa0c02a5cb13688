# One round, for any recipe. Earlier rounds are the git tags round-0001, round-0002 and so on.
# A night runs what this file says, your own stages too. They see only the files that it names.
# No stage may depend on `parent` as a whole: `dvc exp show` has a column of that name.
stages:
  # DVC cannot watch an installed package, so this quick check runs every time. Unless the
  # library, a package or a pin changed, it writes the same file and nothing else runs.
  # The file persists because it pins the revisions of models and datasets.
  fingerprint:
    cmd: python stages/fingerprint.py
    always_changed: true
    outs:
      - fingerprint.json: {cache: false, persist: true}

  warm_start:
    cmd: python stages/warm_start.py
    deps:
      - stages/warm_start.py
      - fingerprint.json
      - parent/state.json
      - parent/start
      - task
      - data
    params: [recipe, seed, threads, device, task, teacher, student]
    outs:
      - round/warm_start
      - reports/warm_start: {cache: false}

  intake:
    cmd: python stages/intake.py
    deps:
      - stages/intake.py
      - fingerprint.json
      - parent/state.json
      - task
      - data
    params: [recipe, seed, threads, task, teacher, student]
    outs:
      - round/intake
      - reports/intake: {cache: false}

  rollouts:
    cmd: python stages/rollouts.py
    deps:
      - stages/rollouts.py
      - fingerprint.json
      - parent/state.json
      - parent/training
      - round/warm_start
      - round/intake
      - task
      - data
    params: [recipe, seed, threads, device, task, teacher, student, rollouts]
    outs:
      - round/rollouts
      - reports/rollouts: {cache: false}

  feedback:
    cmd: python stages/feedback.py
    deps:
      - stages/feedback.py
      - fingerprint.json
      - parent/state.json
      - parent/training
      - round/warm_start
      - round/intake
      - task
      - data
      - round/rollouts
    params: [recipe, seed, threads, device, task, teacher, student, feedback]
    outs:
      - round/feedback
      - reports/feedback: {cache: false}

  preferences:
    cmd: python stages/preferences.py
    deps:
      - stages/preferences.py
      - fingerprint.json
      - parent/state.json
      - parent/training
      - round/warm_start
      - round/intake
      - task
      - data
      - round/feedback
    params: [recipe, seed, threads, task, teacher, preferences]
    outs:
      - round/preferences/teacher
      - round/preferences/student
      - reports/preferences: {cache: false}

  train_teacher:
    cmd: python stages/train_teacher.py
    deps:
      - stages/train_teacher.py
      - fingerprint.json
      - parent/state.json
      - parent/training
      - round/warm_start
      - task
      - data
      - round/preferences/teacher
    params: [recipe, seed, threads, device, processes, task, teacher, student, train_teacher]
    outs:
      - round/train_teacher
      - reports/train_teacher: {cache: false}

  train_student:
    cmd: python stages/train_student.py
    deps:
      - stages/train_student.py
      - fingerprint.json
      - parent/state.json
      - parent/training
      - round/warm_start
      - task
      - data
      - round/preferences/student
    params: [recipe, seed, threads, device, processes, task, teacher, student, train_student]
    outs:
      - round/train_student
      - reports/train_student: {cache: false}

  evaluate:
    cmd: python stages/evaluate.py
    deps:
      - stages/evaluate.py
      - fingerprint.json
      - parent/state.json
      - parent/champion
      - parent/training
      - round/warm_start
      - round/intake
      - task
      - data
      - round/train_teacher
      - round/train_student
    params: [recipe, seed, threads, device, task, teacher, student, evaluate]
    outs:
      - round/evaluate
      - reports/evaluate: {cache: false}

  promote:
    cmd: python stages/promote.py
    deps:
      - stages/promote.py
      - fingerprint.json
      - parent/state.json
      - parent/champion
      - parent/training
      - round/warm_start
      - round/feedback
      - round/train_teacher
      - round/train_student
      - round/evaluate
    params: [recipe, seed, threads, promote]
    outs:
      - round/promote
      - reports/promote: {cache: false}

metrics:
  - reports/rollouts/metrics.json
  - reports/feedback/metrics.json
  - reports/preferences/metrics.json
  - reports/train_teacher/metrics.json
  - reports/train_student/metrics.json
  - reports/evaluate/metrics.json
  - reports/promote/metrics.json

plots:
  - reports/promote/curve.csv: {x: step, y: score, x_label: round, title: "The champion's score"}
  - reports/train_student/curve.csv: {x: step, y: reward, title: "The student's training"}
  - reports/train_teacher/curve.csv: {x: step, y: loss, title: "The teacher's training"}
