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
method: renew
labels: 200
teacher: oracle
pool: 500
validation: 128
evaluations: 10
long_run: 1000000
likelihood: outcomes
model: mlp
models:
  tile_copy:
    _target_: prefworld.modules.TileCopyModel.for_env
    members: 3
    window: 5
    glances: 8
    hidden: 32
    depth: 1
  convnext:
    _target_: prefworld.modules.ConvNeXtModel.for_env
    members: 3
    embedding: 128
    even_start: true
  mlp:
    _target_: prefworld.modules.VectorDynamics.for_env
    members: 3
    hidden:
    - 4
    activation: silu
    output: change
    normalize: true
pretrain:
  transitions: 5
  data: null
  blocked_moves: true
  fit:
    steps: 50
    batch_size: 32
    lr: 0.003
    simplicity: 0.01
    speed: eager
collector:
  estimator:
    _target_: prefworld.modules.MutualInformation
  selection: proportional
  candidates: bracketing
  queries_per_batch: 64
  num_candidates: 2
  horizon: 1
  shortlist: 512
  choose_actions: true
  shared_actions: true
loss:
  ties: 0
  mistakes: 0.0
  agreement: 0
  simplicity: 0.0005
repair:
  lr: 0.01
  batch_size: 256
  updates_per_label: 0.625
  replay: true
  anneal: true
  guard: 0.05
  speed: eager
name: mountaincar
kind: vector
chance: false
env:
  _target_: prefworld.envs.MountainCarEnv
preset: default
