name: Pendulum-v1-ubp2
world: Pendulum-v1
preset: default
teacher: person
labels: 24
stored_labels: null
seed: 0
device: cpu
speed: eager
long_run: 50000
threads: null
output_dir: null
root: runs
logger: csv
evaluations: 6
checkpoint_seconds: 60
human:
  host: 127.0.0.1
  port: 0
  overlap: 0
  description: ''
  draw: null
method: ubp2
task: Pendulum-v1
steps: 600
discount: 0.99
replay: 1000000
recent: 3000
video: true
env:
  num_envs: 1
  action_repeat: 1
  workers: false
  report_seeds: false
agent:
  members: 3
  hidden:
  - 4
  activation: silu
  reward_activation: relu
  distances: 192
  rounding: 0
  layer_norm: false
  latent: 0
  channels_first: null
  bins: 1
  scale_changes: false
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
  horizon: 1
  samples: 32
  policy_samples: 4
  elites: 4
  iterations: 2
  temperature: 1
  relative: true
  min_std: 0.3
  max_std: 1
  correlation: 0.7
selector:
  score: optimistic
  estimator: null
  length: 5
  oversample: 10
  explore: 0.5
  endings: 0.25
  dull: 0.4
  rematch: false
  recent: 3000
  histories: false
agent_loss:
  discount: 0.99
  target_rate: 0.02
  entropy: 0.02
  cooling: 1
  imitation: 0
  curiosity: 0
  dynamics_weight: 1
  value_weight: 1
reward_loss:
  scale: null
  shrinkage: 0.01
  simplicity: 0.001
  step_cost: 1.5
  mistakes: 0
bonus_loss:
  target_rate: 0.02
true_reward:
  scale: 0.2
updates:
  lr: 0.001
  reward_lr: 0.006
  bonus_lr: 0.0003
  batch_size: 128
  window: 1
  recent: 3000
  pairs: 128
  stride: 5
  reward_every: 4
  refit_every: 200
  reward_size: 0.5
  max_norm: null
  speed: eager
trainer:
  steps: 600
  random_steps: 100
  ask_from: 0
  ask_every: 1
  ask_until: 0.75
  ask_within: 300000
  held_out: 0.05
  anneal: 0.2
  finalists: 5
  updates_per_decision: 0.1
  speed: eager
report:
  episodes: 1
  final_episodes: 1
sac:
  agent:
    members: 3
    hidden:
    - 128
    - 128
  alpha: 0.1
  updates:
    lr: 0.001
    target_rate: 0.02
    target_every: 2
    reset_steps: 100
    batch_size: 256
    pairs: 32
    reward_steps: 4
    speed: eager
rune:
  bonus: 0.05
  decay: 2.0e-05
  estimator: null
mrn:
  every: 1250
  loss:
    lr: 0.001
    weight: 0.1
