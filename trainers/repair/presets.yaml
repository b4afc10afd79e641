# Overrides of RepairRecipe's defaults, merged from top to bottom. The user's settings win over all.
# A condition names an attribute of the recipe, and never a budget.

# Observation type

offline_starts:
  when: {starts: data}
  set: {repair.offline: 1}

vector:
  when: {observation_type: vector}
  set:
    model: mlp
    pretrain: {transitions: 5, fit: {steps: 50, lr: 3.0e-3}}
    collector: {candidates: bracketing, estimator._target_: prefworld.modules.MutualInformation}
    loss.agreement: 0
    repair.batch_size: 256

stochastic_grid:
  when: {observation_type: grid, stochastic: true}
  set:
    models.tile_copy: {window: 7, hidden: 64, depth: 2}
    collector.candidates: drawn
    loss: {agreement: 0, simplicity: 1.0e-5}
    repair: {batch_size: 128, updates_per_label: 0.4}

tokenized:
  when: {tokenized: true}
  set: {model: tile_pointer, pretrain.fit.simplicity: 1.0e-3}

tokenized_vector:
  when: {tokenized: true, observation_type: vector}
  set:
    model: mixed
    pretrain: {transitions: 225, fit.steps: 300}
    collector.candidates: mixed
    repair.lr: 3.0e-3

# Teacher type

human_budget:
  when: {teacher: [person, human, vlm]}
  set: {labels: 200}

# Most ties in a person's preference labels mean only that both outcomes are wrong.
weak_ties:
  when: {preset: default, teacher: [human, none], verdicts: false}
  set: {loss.ties: 0.1}

human_feedback:
  when: &human {preset: default, verdicts: true}
  set:
    pool: 10000
    collector.queries_per_batch: 8
    loss: {verdicts: 1, agreement: 0}
    repair:
      {batch_size: 16, updates_per_label: 3, rehearsal: 1, progress_queries: 1, sequential: true}

human_feedback_grid:
  when: {<<: *human, observation_type: grid, stochastic: false}
  set:
    models.tile_copy.mirrored: true
    collector: {candidates: likeliest, estimator._target_: prefworld.modules.Doubt}
    loss.simplicity: 1.0e-4
    repair: {follow_up: where, min_warmup_updates: 200}

human_feedback_tokenized_grid:
  when: {<<: *human, observation_type: grid, stochastic: false, tokenized: true}
  set: {collector.candidates: surveyed, repair: {rehearsal: 0.3, min_warmup_updates: 0}}

# The acceptance test needs more labels here, as most A/B queries get "both" or "neither".
human_feedback_stochastic_grid:
  when: {<<: *human, observation_type: grid, stochastic: true}
  set:
    pretrain.fit: {steps: 1500, batch_size: 64, simplicity: 1.0e-4, anneal: true}
    collector: {candidates: typical, estimator._target_: prefworld.modules.MutualInformation}
    repair: {batch_size: 32, updates_per_label: 2, rehearsal: 3, follow_up: where, guard: 0.12}

# A model of fewer and shorter rollouts offers almost no feasible outcome to label.
human_feedback_stochastic_tiles:
  when: {<<: *human, observation_type: grid, stochastic: true, tokenized: false}
  set: {pretrain: {transitions: 6000, rollout_length: 60}}

human_feedback_clips:
  when: {<<: *human, observation_type: grid, stochastic: false, has_single_step_queries: false}
  set: {collector.candidates: disputed, repair.follow_up: closer}

human_feedback_stochastic_clips:
  when: {<<: *human, observation_type: grid, stochastic: true, has_single_step_queries: false}
  set: {collector.candidates: drawn, repair.follow_up: closer}

human_feedback_vector:
  when: {<<: *human, observation_type: vector}
  set:
    pretrain: {transitions: 225, fit: {steps: 1000, batch_size: 64, anneal: true}}
    collector: {candidates: stopping, horizon: 20, shortlist: 256}
    repair: {lr: 3.0e-4, updates_per_label: 4}

human_feedback_bounded_vector:
  when: {<<: *human, observation_type: vector, has_normalized_bounds: true, adapt: false}
  set: {models.mlp._target_: prefworld.modules.ContactDynamics.for_env}

human_feedback_tokenized_vector:
  when: {<<: *human, observation_type: vector, tokenized: true}
  set:
    pretrain.fit.steps: 300
    collector: {candidates: switching, horizon: 4, estimator._target_: prefworld.modules.Doubt}
    loss.simplicity: 1.0e-3
    repair: {lr: 3.0e-3, updates_per_label: 3}

# The weight of the obstacle map's prior is 1 / 150: that of the prior beside 150 labels.
obstacles:
  when: {model: obstacles}
  set:
    labels: 300
    walk: 32
    pretrain.fit.simplicity: 0.006666666666666667
    collector:
      candidates: probing
      horizon: 5
      shortlist: 1024
      estimator._target_: prefworld.modules.FeasibilityInformation
    loss.simplicity: 0.006666666666666667
    repair: {lr: 3.0e-4, batch_size: 64, updates_per_label: 3, guard: 0.08}

# A proxy is as confident in the network's errors as in the rest, so rehearsal would preserve them.
adapter_grid:
  when: {adapt: true, observation_type: grid, stochastic: false}
  set: {repair.rehearsal: 0.2}

# The valid states of a small env hold the true outcome, which a user's network is not offered.
adapter_tokenized_grid:
  when: {adapt: true, observation_type: grid, stochastic: false, tokenized: true}
  set: {collector.candidates: likeliest_by_action, repair.min_warmup_updates: 200}

adapter_vector:
  when: {adapt: true, observation_type: vector}
  set:
    labels: 300
    pretrain: {transitions: 2000, fit.trim: 0.1}  # labels cannot repair smooth errors
    collector:
      candidates: gated
      horizon: 20
      shortlist: 384
      estimator._target_: prefworld.modules.FeasibilityInformation
    loss.simplicity: 3.0e-3
    repair: {lr: 0.1, batch_size: 64, updates_per_label: 1.5, rehearsal: 0, offline: 0.1}
    adapter.distillation: {steps: 3000, batch_size: 256}

# The offline loss already prevents forgetting, and rehearsal would oppose the repair.
human_feedback_offline:
  when: {<<: *human, starts: data}
  set: {repair: {rehearsal: 0, min_warmup_updates: 0}}

human_feedback_from_scratch:
  when: {<<: *human, is_from_scratch: true}
  set: {repair: {rehearsal: 0, updates_per_label: 2, min_warmup_updates: 0}}

# A bounded loss resists label noise. It would also ignore the correct labels to which an untrained
# model gives a low probability, so it needs pretraining.
label_noise:
  when: &noise {preset: default, has_label_noise: true, has_pretraining_transitions: true}
  set: {loss.mistakes: 0.05}

label_noise_tokenized:
  when: {<<: *noise, tokenized: true, verdicts: true}
  set: {loss.mistakes: 1.0e-4}

stored_labels:
  when: {preset: default, has_stored_labels: true}
  set: {loss.verdicts: 1}

# The published method. Where the paper's text and its code differ, this is the code.

paper:
  when: {preset: paper}
  set:
    models.convnext: {even_start: false, as_coded: true}
    models.mlp: {activation: tanh, output: state, normalize: false}
    pretrain.fit: {batch_size: 64, simplicity: 0}
    collector:
      candidates: sampled
      selection: top_k
      shortlist: 1024
      estimator._target_: prefworld.modules.MutualInformation
    loss: {agreement: 0, simplicity: 0}
    repair: {replay: false, anneal: false, guard: 0}

paper_grid:
  when: {preset: paper, observation_type: grid}
  set:
    model: convnext
    pretrain.fit: {steps: 500, lr: 3.0e-4}
    collector.queries_per_batch: 192  # 64 for each member
    repair.lr: 3.0e-4

paper_vector:
  when: {preset: paper, observation_type: vector}
  set: {repair.lr: 3.0e-3}

latent_likelihood:
  when: {likelihood: latents}
  set: {loss: {agreement: 0, verdicts: 0}}
