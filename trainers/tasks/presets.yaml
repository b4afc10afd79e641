# Overrides of TaskRecipe's defaults, merged from top to bottom. The user's settings win over all.
# A condition names an attribute of the recipe, and never a budget.

# Device

accelerator:
  when: {is_on_cpu: false}
  set:
    long_run: 300000
    env: {num_envs: 16, workers: true}
    agent: {members: 5, hidden: [256, 256]}
    planner: {samples: 256, policy_samples: 24, elites: 32, iterations: 3}
    updates: {batch_size: 512, pairs: 256}

# Teacher type

human_feedback:
  when: &human {preset: default, plans: true, has_human_teacher: true}
  set: {selector.low_motion_quantile: 0.4}

# Outside Meta-World, a slow drift may end an episode.
human_feedback_long_horizon:
  when: {<<: *human, is_meta_world: false}
  set: {discount: 0.99}

# Size. The defaults are size=full.

# A short run cannot unlearn an intrinsic reward.
small:
  when: {size: small}
  set: {agent_loss.curiosity: 0, agent.scale_changes: false}

large:
  when: {size: large}
  set: {agent_loss.final_entropy_scale: 0.2, agent.abs_smoothing: 2}

cpu_planner:
  when: {size: [small, medium, large], is_on_cpu: true}
  set:
    planner: {samples: 32, policy_samples: 4, elites: 4}
    env.num_envs: 8
    updates.batch_size: 128

cpu_networks:
  when: {size: [small, medium], is_on_cpu: true}
  set: {agent.hidden: [64, 64]}

linear_reward:
  when: {size: [small, medium, large], method: [ubp2, mbp], suits_linear_reward: true}
  set: {agent.distances: 192}

# The published method: TD-MPC2's sizes and latent space, with UBP²'s ensembles and horizon.

paper:
  when: {preset: paper}
  set:
    discount: 0.95
    env: {num_envs: 1, workers: false}
    agent:
      members: 5
      hidden: [512, 512]
      latent: 512
      bins: 101
      layer_norm: true
      activation: mish
      reward_activation: mish
    bonuses:
      reward: 1
      dynamics: 1
      value: 1
      dynamics_estimator._target_: prefworld.modules.EnsembleVariance
    planner:
      horizon: 7
      samples: 512
      policy_samples: 24
      elites: 64
      iterations: 6
      temperature: 0.5
      relative: false
      min_std: 0.05
      max_std: 2
      correlation: 0
    selector.explore: 0
    agent_loss:
      target_rate: 0.01
      entropy: 1.0e-4
      curiosity: 0
      dynamics_weight: 40  # 20 times the squared error
      value_weight: 0.1
    reward_loss: {shrinkage: 0, simplicity: 0}
    bonus_loss.target_rate: 0.005
    updates:
      lr: 3.0e-4
      reward_lr: 3.0e-4
      batch_size: 256
      window: 3
      max_norm: 20
      pairs: 32
      stride: 1
      reward_every: 1
    trainer: {anneal: 0, updates_per_decision: 1, num_policy_checkpoints: 1}

# Method

true_reward:
  when: {method: true_reward}
  set: {labels: 0}

mbp:
  when: {method: mbp}
  set: {bonuses: {reward: 0, dynamics: 0, value: 0}, selector.score: uniform}

model_free:
  when: {plans: false}
  set:
    steps: 60000
    speed: fast
    selector: {score: disagreement, explore: 0}
    trainer: {random_steps: 1000, anneal: 0}

paper_model_free:
  when: {plans: false, preset: paper}
  set:
    discount: 0.99
    trainer.updates_per_decision: 2
    mrn.every: 5000
    sac:
      agent.hidden: [256, 256, 256]
      updates: {lr: 3.0e-4, target_rate: 0.005, batch_size: 512, pairs: 128}
