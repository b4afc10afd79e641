name: FrozenLake-v1-1x1
world: FrozenLake-v1
preset: default
teacher: person
labels: 64
stored_labels: null
seed: 0
device: cpu
speed: eager
long_run: 1000000
threads: null
output_dir: null
root: runs
logger: csv
evaluations: 10
checkpoint_seconds: 60
human:
  host: 127.0.0.1
  port: 0
  overlap: 0
  description: ''
  draw: null
method: renew
env:
  _target_: prefworld.envs.GymnasiumWorld
  task: FrozenLake-v1
  survey: 1000
kind: grid
chance: true
verdicts: true
simulator: true
box: true
coded: true
starts: simulator
pool: 10000
walk: 16
validation: 64
likelihood: outcomes
model: tile_pointer
models:
  tile_copy:
    _target_: prefworld.modules.TileCopyModel.for_env
    members: 3
    window: 7
    glances: 8
    mirrored: false
    hidden: 64
    depth: 2
  tile_pointer:
    _target_: prefworld.modules.TilePointerModel.for_env
    members: 3
    window: 3
    glances: 2
    mirrored: false
    hidden: 4
    depth: 1
    pointers: 2
  convnext:
    _target_: prefworld.modules.ConvNeXtModel.for_env
    members: 3
    embedding: 128
    even_start: true
    as_coded: false
  mlp:
    _target_: prefworld.modules.VectorDynamics.for_env
    members: 3
    hidden:
    - 128
    - 128
    activation: silu
    output: change
    normalize: true
  obstacles:
    _target_: prefworld.modules.ObstacleDynamics.for_env
    members: 8
    hidden:
    - 32
    - 32
    activation: silu
    output: change
    normalize: true
    place:
    - 0
    - 1
    velocity:
    - 2
    - 3
    resolution: 16
  mixed:
    _target_: prefworld.modules.MixedDynamics.for_env
    members: 3
    window: 3
    glances: 2
    hidden:
    - 128
    - 128
pretrain:
  transitions: 20
  data: null
  blocked_moves: true
  fit:
    steps: 20
    batch_size: 64
    lr: 0.01
    simplicity: 0.0001
    anneal: true
    speed: eager
collector:
  estimator:
    _target_: prefworld.modules.MutualInformation
  selection: proportional
  candidates: typical
  queries_per_batch: 8
  num_candidates: 2
  horizon: 1
  shortlist: 64
  choose_actions: true
  shared_actions: true
  apart: false
loss:
  ties: 0
  mistakes: 0.0001
  agreement: 0
  verdicts: 1
  simplicity: 1.0e-05
  shared_inputs: true
  apart: false
repair:
  lr: 0.01
  batch_size: 32
  updates_per_label: 0.5
  replay: true
  anneal: true
  rehearsal: 3
  offline: 0
  follow_up: where
  guard: 0.12
  prefetch: false
  speed: eager
