# Folders of format 1 do not say which of their settings were given. These are the values that
# release 0.1.0 chose itself, so the others were. Later layers win. Never change this file.
renew:
- set:
    {preset: default, teacher: oracle, labels: 1600, stored_labels: null, evaluations: 10,
    pool: 40000, validation: 4096, likelihood: outcomes, model: tile_copy,
    models: {tile_copy: {members: 3, window: 5, glances: 8, hidden: 32, depth: 1},
      convnext: {members: 3, embedding: 128, even_start: true},
      mlp: {members: 3, hidden: [128, 128], activation: silu, output: change, normalize: true}},
    pretrain: {transitions: 225, data: null, blocked_moves: true,
      fit: {steps: 300, batch_size: 32, lr: 1e-2, simplicity: 1e-2}},
    collector: {estimator._target_: prefworld.modules.RareChanges, selection: proportional,
      candidates: disputed, queries_per_batch: 64, num_candidates: 2, horizon: 1, shortlist: 512,
      choose_actions: true, shared_actions: true},
    loss: {ties: 0, mistakes: 0.05, agreement: 0.02, simplicity: 5e-4},
    repair: {lr: 1e-2, batch_size: 32, updates_per_label: 0.625, replay: true, anneal: true,
      guard: 0.05}}
- {when: {teacher: [human, none]}, set: {loss.ties: 0.1}}
- {when: {teacher: [oracle, revealing]}, set: {loss.mistakes: 0}}
- {when: {pretrain.transitions: [0]}, set: {loss.mistakes: 0}}
- when: {chance: [true]}
  set: {models.tile_copy: {window: 7, hidden: 64, depth: 2}, collector.candidates: drawn,
    loss: {agreement: 0, simplicity: 1e-5}, repair: {batch_size: 128, updates_per_label: 0.4}}
- when: {preset: [paper]}
  set: {model: convnext, models.convnext.even_start: false,
    models.mlp: {activation: tanh, output: state, normalize: false},
    pretrain.fit: {steps: 500, batch_size: 64, lr: 3e-4, simplicity: 0},
    collector: {estimator._target_: prefworld.modules.MutualInformation, selection: top_k,
      candidates: sampled, shortlist: 1024},
    loss: {ties: 0, mistakes: 0, agreement: 0, simplicity: 0},
    repair: {lr: 3e-4, batch_size: 64, updates_per_label: 0.015625, replay: false, anneal: false,
      guard: 0}}
- when: {kind: [vector]}
  set: {model: mlp, pretrain: {transitions: 5, fit: {steps: 50, lr: 3e-3}}, loss.agreement: 0,
    collector.estimator._target_: prefworld.modules.MutualInformation, repair.lr: 3e-3}
- when: {kind: [vector], preset: [default]}
  set: {collector.candidates: bracketing, repair: {lr: 1e-2, batch_size: 256}}
tasks:
- set:
    {preset: default, teacher: oracle, labels: 500, stored_labels: null, evaluations: 5,
    steps: 30000, discount: 0.97, replay: 1000000, recent: 3000,
    env: {num_envs: 16, action_repeat: null, workers: true},
    agent: {members: 5, hidden: [256, 256], activation: silu, reward_activation: relu,
      layer_norm: false, latent: 0, bins: 1, scale_changes: true},
    bonuses: {reward: 0.15, dynamics: 0.3, value: 0.15, drift: 10, reward_estimator: null,
      dynamics_estimator: null, value_estimator: null},
    planner: {horizon: 5, samples: 256, policy_samples: 24, elites: 32, iterations: 3,
      temperature: 1, relative: true, min_std: 0.3, max_std: 1, correlation: 0.7},
    selector: {score: optimistic, estimator: null, length: 25, oversample: 10, explore: 0.5,
      recent: "${recent}"},
    agent_loss: {discount: "${discount}", target_rate: 0.02, entropy: 0.02, imitation: 0,
      curiosity: 1, dynamics_weight: 1, value_weight: 1},
    reward_loss: {scale: "${updates.stride}", shrinkage: 0.01, simplicity: 1e-3, mistakes: 0},
    updates: {lr: 1e-3, reward_lr: 6e-3, bonus_lr: 3e-4, batch_size: 512, window: 1,
      recent: "${recent}", pairs: 256, stride: 5, reward_every: 4, max_norm: null},
    trainer: {steps: "${steps}", random_steps: 1600, ask_from: 0, ask_every: 1, ask_until: 0.75,
      ask_within: 300000, held_out: 0.05, anneal: 0.2, updates_per_decision: 0.5},
    sac: {agent: {members: 3, hidden: [128, 128]}, alpha: 0.1,
      updates: {lr: 1e-3, target_rate: 0.01, batch_size: 256, pairs: 32, reward_steps: 4}},
    rune: {bonus: 0.05, decay: 2e-5, estimator: null}, true_reward.scale: 0.2,
    mrn: {every: 1250, loss: {lr: "${sac.updates.lr}", weight: 0.1}},
    bonus_loss.target_rate: 0.02, report: {episodes: 8, final_episodes: 20}}
- {when: {task: [handle-press, coffee-button]}, set: {labels: 1000}}
- {when: {task: [faucet-open, door-open]}, set: {labels: 2000}}
- {when: {task: [door-unlock]}, set: {labels: 2500}}
- {when: {task: [sweep-into, drawer-open]}, set: {labels: 5000}}
- {when: {task: [hammer]}, set: {labels: 10000}}
- when: {device: [cpu]}
  set: {env: {num_envs: 4, workers: false}, agent: {members: 3, hidden: [128, 128]},
    planner: {samples: 64, policy_samples: 8, elites: 8, iterations: 2},
    updates: {batch_size: 256, pairs: 128}}
- when: {preset: [paper]}
  set: {discount: 0.95, env: {num_envs: 1, workers: false}, selector.explore: 0,
    agent: {members: 5, hidden: [512, 512], activation: mish, reward_activation: mish,
      layer_norm: true, latent: 512, bins: 101},
    bonuses: {reward: 1, dynamics: 1, value: 1,
      dynamics_estimator._target_: prefworld.modules.EnsembleVariance},
    planner: {horizon: 7, samples: 512, policy_samples: 24, elites: 64, iterations: 6,
      temperature: 0.5, relative: false, min_std: 0.05, max_std: 2, correlation: 0},
    agent_loss: {target_rate: 0.01, entropy: 1e-4, curiosity: 0, dynamics_weight: 40,
      value_weight: 0.1},
    updates: {lr: 3e-4, reward_lr: 3e-4, pairs: 32, stride: 1, batch_size: 256, window: 3,
      reward_every: 1, max_norm: 20},
    reward_loss: {shrinkage: 0, simplicity: 0}, bonus_loss.target_rate: 0.005,
    trainer: {anneal: 0, updates_per_decision: 1}}
- {when: {method: [true_reward]}, set: {labels: 0}}
- {when: {method: [mbp]}, set: {bonuses: {reward: 0, dynamics: 0, value: 0}, selector.score: uniform}}
- when: {method: [pebble, rune, mrn]}
  set: {steps: 60000, selector: {score: disagreement, explore: 0, recent: 0},
    trainer: {random_steps: 1000, ask_from: 10000, ask_every: 5000, anneal: 0}}
- when: {method: [pebble, rune, mrn], preset: [paper]}
  set: {discount: 0.99, trainer.updates_per_decision: 2, mrn.every: 5000,
    sac: {agent.hidden: [256, 256, 256],
      updates: {lr: 3e-4, target_rate: 0.005, batch_size: 512, pairs: 128}}}
- {when: {method: [rune], preset: [paper]}, set: {trainer.ask_every: 10000}}
