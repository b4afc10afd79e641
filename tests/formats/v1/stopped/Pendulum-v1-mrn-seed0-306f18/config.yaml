seed: 0
device: cpu
output_dir: null
root: runs
speed: eager
threads: null
logger: csv
checkpoint_seconds: 60
stored_labels: null
human:
  host: 127.0.0.1
  port: 0
  overlap: 0
  description: ''
  draw: null
task: Pendulum-v1
name: Pendulum-v1-mrn
steps: 600
labels: 8
teacher: oracle
discount: 0.97
replay: 1000000
recent: 3000
evaluations: 6
video: true
long_run: 50000
env:
  num_envs: 1
  action_repeat: null
  workers: false
agent:
  members: 3
  hidden:
  - 128
  - 128
  activation: silu
  reward_activation: relu
  layer_norm: false
  latent: 0
  bins: 1
  scale_changes: true
  terminates: true
bonuses:
  reward: 0.15
  dynamics: 0.3
  value: 0.15
  drift: 10
  reward_estimator: null
  dynamics_estimator: null
  value_estimator: null
planner:
  horizon: 5
  samples: 64
  policy_samples: 8
  elites: 8
  iterations: 2
  temperature: 1
  relative: true
  min_std: 0.3
  max_std: 1
  correlation: 0.7
selector:
  score: disagreement
  estimator: null
  length: 5
  oversample: 10
  explore: 0
  recent: 0
agent_loss:
  discount: 0.97
  target_rate: 0.02
  entropy: 0.02
  imitation: 0
  curiosity: 1
  dynamics_weight: 1
  value_weight: 1
reward_loss:
  scale: 5
  shrinkage: 0.01
  simplicity: 0.001
  mistakes: 0
bonus_loss:
  target_rate: 0.02
updates:
  lr: 0.001
  reward_lr: 0.006
  bonus_lr: 0.0003
  batch_size: 256
  window: 1
  recent: 3000
  pairs: 128
  stride: 5
  reward_every: 4
  max_norm: null
  speed: eager
trainer:
  steps: 600
  random_steps: 100
  ask_from: 200
  ask_every: 200
  ask_until: 0.75
  ask_within: 300000
  held_out: 0.05
  anneal: 0
  updates_per_decision: 0.1
  speed: eager
report:
  episodes: 1
  final_episodes: 1
preset: default
method: mrn
sac:
  agent:
    members: 3
    hidden:
    - 4
  alpha: 0.1
  updates:
    lr: 0.001
    target_rate: 0.01
    batch_size: 256
    pairs: 32
    reward_steps: 4
    speed: eager
mrn:
  every: 4
  loss:
    lr: 0.001
    weight: 0.1
