recipe: toy:RECIPE
seed: 0
threads: 1
device: auto
processes: 1
task: {}
teacher: {}
student: {size: 1}
rollouts: {}
feedback: {}
preferences: {}
train_teacher: {}
train_student: {gain: 1.0}
evaluate: {cases: 200}
promote: {confidence: 0.95, max_drift_from_parent: 1, max_drift_from_start: 9, max_collapse: 0.9}
night: {retry_seconds: 0}
