"""The experiments: for each, its tasks and its arms, as overrides of a command."""

from typing import NamedTuple

from prefworld.envs import LABEL_BUDGETS


class Design(NamedTuple):
    tasks: dict[str, str]
    arms: dict[str, str]
    command: str = "renew"
    seeds: int = 3
    first_seed: int = 0  # after any that the recipe was tuned on


def make_env_tasks(names, overrides=""):
    return {name: f"env={name} {overrides}" for name in names.split()}


DEFAULT = {"default": ""}
NO_BLOCKED = "pretrain.blocked_moves=false"
SCRATCH = "pretrain.transitions=0"
SELECTION = {"RENEW": "", "naive": "collector.selection=uniform"}
PAPER_ARMS = SELECTION | {
    "naive, free actions": "collector.selection=uniform collector.shared_actions=false"
}
CONVNEXT = (
    "model=convnext pretrain.fit.lr=1e-3 pretrain.fit.steps=500 "
    "repair.lr=1e-3 repair.batch_size=64 repair.updates_per_label=0.4"
)
PAPER_TEXT = "preset=paper models.convnext.as_coded=false collector.queries_per_batch=64"
PUZZLES = "sliding3 sliding5 maze10"
ABLATED = {"sokoban": ""} | make_env_tasks("sliding3 maze10", NO_BLOCKED)
GAPS = {  # offline_data.py writes these files
    "2048, no 32 in the data": "env=2048 labels=500 "
    "pretrain.data=runs/offline/short_games-${seed}.npz",
    "mountaincar, no wall in the data": "env=mountaincar "
    "pretrain.data=runs/offline/clear_of_the_wall-${seed}.npz",
}
NO_RARITY = "collector.estimator._target_=prefworld.modules.MutualInformation"
PERSON = "teacher=person evaluations=1"
PERSON_FINAL_ONLY = {"person": f"{PERSON} video=false"}
PERSON_WITH_CURVES = {"person": "teacher=person video=false"}
ALL_PARTS = (  # those that a short run with a person goes without
    "agent_loss.curiosity=1 agent.scale_changes=true reward_loss.mistakes=0.1 "
    "agent_loss.entropy=0.01"
)
NARROW = (  # the paper's preset at widths that a CPU can train
    "agent.hidden=[128,128] agent.latent=64 planner.samples=64 planner.policy_samples=8 "
    "planner.elites=8"
)
HARD = ("door-open", "door-unlock", "drawer-open", "sweep-into", "hammer")
OPTIMISM = {"UBP²": "", "MBP": "method=mbp", "no curiosity": "agent_loss.curiosity=0"}
OPTIMISM |= {name.upper(): f"method={name}" for name in ("pebble", "rune", "mrn")}
EXPLORATION_TASKS = ("door-open", "drawer-open", "hammer")
UNTUNED = ("button-press", "drawer-close", "handle-pull", "plate-slide", "push")


def add_person(arms):
    return {name: f"{PERSON} {overrides}" for name, overrides in arms.items()}


def make_most_probable_override(option):
    return f"collector.candidates={{_target_:prefworld.collectors.MostProbableOutcomes,{option}}}"


DESIGNS = {
    "person": Design(
        {
            "sokoban, 225 transitions": "",
            **{f"{k}, no blocked move": v for k, v in make_env_tasks(PUZZLES, NO_BLOCKED).items()},
            **GAPS,
            **{
                f"{k}, from scratch": v
                for k, v in make_env_tasks(PUZZLES, f"{SCRATCH} labels=1000").items()
            },
            "sokoban, from scratch": f"{SCRATCH} labels=2000",
        },
        {"person": PERSON},
        seeds=5,
    ),
    "person-ingredients": Design(
        {
            "sokoban": "",
            "sliding3": f"env=sliding3 {NO_BLOCKED}",
            "sliding3, from scratch": f"env=sliding3 {SCRATCH} labels=400",
        },
        add_person(
            {
                "default": "",
                "the oracle's recipe": "verdicts=false repair.updates_per_label=3 pool=10000",
                "no verdict loss": "loss.verdicts=0",
                "disputed candidates": "collector.candidates=disputed",
                "no trust": make_most_probable_override("label_prior_exponent:0"),
                "no returns": make_most_probable_override("max_requeries:0"),
                "no persistence": make_most_probable_override("conservation_log_odds:0"),
                "no follow-up": "repair.follow_up=none",
                "closer, not clicks": "repair.follow_up=closer",
                "no rehearsal": "repair.rehearsal=0",
                "no mirrored heads": "models.tile_copy.mirrored=false",
            }
        ),
    ),
    "person-gaps": Design(
        GAPS,
        add_person(
            {
                "default": "",
                "the oracle's recipe": "verdicts=false repair.updates_per_label=3 pool=10000 "
                "repair.batch_size=32 pretrain.fit.steps=1500 pretrain.fit.batch_size=64 "
                "pretrain.fit.simplicity=1e-4 pretrain.fit.anneal=true",
                "no rehearsal": "repair.rehearsal=0",
                "no contacts": "models.mlp._target_=prefworld.modules.VectorDynamics.for_env",
            }
        ),
    ),
    "never-worse": Design(
        {
            "sokoban": "",
            **make_env_tasks("maze10 sliding3", NO_BLOCKED),
            "sliding5, from scratch": f"env=sliding5 {SCRATCH}",
            "mountaincar": "env=mountaincar pretrain.transitions=225",
        },
        {
            f"{teacher}, {labels}": f"teacher={teacher} labels={labels} evaluations=1 pool=10000"
            for teacher in ("person", "oracle", "noisy")
            for labels in (10, 30, 100, 400)
        },
        seeds=1,
    ),
    "sokoban": Design({"sokoban": ""}, DEFAULT),
    "fewer-labels": Design(
        {
            "sokoban, 225 transitions": "labels=3200",
            **{f"{k}, no blocked move": v for k, v in make_env_tasks(PUZZLES, NO_BLOCKED).items()},
            **{
                f"{k}, from scratch": v
                for k, v in make_env_tasks(PUZZLES, f"{SCRATCH} labels=3200").items()
            },
            "sokoban, from scratch": f"{SCRATCH} labels=10000",
            "2048, from scratch": f"env=2048 {SCRATCH} labels=30000",
            "sokoban, the paper's network": f"{CONVNEXT} labels=6400",
            "mountaincar, from scratch": f"env=mountaincar {SCRATCH} labels=3000",
            "acrobot, 5 transitions": "env=acrobot labels=10000",
        },
        DEFAULT,
    ),
    "ingredients": Design(
        {"sokoban": "", "maze10": f"env=maze10 {NO_BLOCKED}"},
        DEFAULT
        | {
            "the paper's network": CONVNEXT,
            "no replay": "repair.replay=false repair.batch_size=64 repair.updates_per_label=0.0157",
            "sampled candidates": "collector.candidates=sampled",
            "no agreement term": "loss.agreement=0",
            "no simplicity term": "loss.simplicity=0 pretrain.fit.simplicity=0",
            "no rarity term": NO_RARITY,
            "uniform start states": SELECTION["naive"],
        },
    ),
    "rarity": Design(
        {"sokoban": "", "maze10": f"env=maze10 {NO_BLOCKED}"},
        {
            name: f"labels=400 repair.guard=0 evaluations=1 {overrides}"
            for name, overrides in {
                "default": "",
                "no rarity term": NO_RARITY,
            }.items()
        },
        seeds=6,
    ),
    "noisy-teacher": Design(
        {"sokoban": "labels=6400"} | make_env_tasks(PUZZLES, f"{NO_BLOCKED} labels=3200"),
        {"noisy": "teacher=noisy"},
        seeds=5,
    ),
    "from-scratch": Design(
        make_env_tasks("maze10 sliding3 sliding5 sokoban 2048 mountaincar acrobot"),
        {
            "preferences": f"{SCRATCH} labels=3200",
            "1,000 transitions": "pretrain.transitions=1000 pretrain.fit.steps=2000 labels=0",
        },
    ),
    "selection": Design(
        make_env_tasks("sliding3 sliding5 sokoban maze5 maze10 mountaincar acrobot"), SELECTION
    ),
    "maze-repair": Design(
        make_env_tasks(
            "maze5 maze10 maze15 maze20",
            f"{NO_BLOCKED} pretrain.transitions=500 collector.num_candidates=4",
        ),
        SELECTION,
    ),
    "candidates": Design(
        ABLATED, {f"K = {k}": f"collector.num_candidates={k}" for k in (2, 3, 4, 6, 8)}
    ),
    "ties": Design(ABLATED, {"left out": "loss.ties=0", "trained on": "loss.ties=1"}),
    "horizon": Design(
        make_env_tasks("sliding3", NO_BLOCKED),
        {
            "H = 1": "",
            "H = 3, shared actions": "collector.horizon=3",
            "H = 3, free actions": "collector.horizon=3 collector.shared_actions=false",
        },
    ),
    "variants": Design(
        make_env_tasks("sliding3", f"{PAPER_TEXT} labels=10000"),
        {
            "plain": "",
            "latent likelihood": "likelihood=latents",
            "true segment": "teacher=revealing",
        },
    ),
    "paper": Design(
        make_env_tasks("sliding3 sokoban", "preset=paper labels=300000"),
        PAPER_ARMS
        | {"RENEW, proportional": "collector.selection=proportional"}
        | {f"{k}, apart": f"{v} collector.apart=true" for k, v in PAPER_ARMS.items()},
    ),
    "paper-methods": Design(
        {"door-close": "preset=paper evaluations=5 video=false"},
        {name: f"method={name} steps=30000" for name in ("ubp2", "mbp")}
        | {f"{name}, narrow": f"method={name} steps=30000 {NARROW}" for name in ("ubp2", "mbp")}
        | {name: f"method={name} steps=40000" for name in ("pebble", "mrn")}
        | {"rune": "method=rune steps=100000"},
        "ubp2",
        seeds=1,
    ),
    "ten-tasks": Design(
        {task: f"task={task} size=full steps=100000 evaluations=10" for task in LABEL_BUDGETS},
        {"UBP²": "video=false"},
        "ubp2",
    ),
    "no-simulator": Design(
        {"sokoban": "starts=data labels=400"},
        add_person(
            {
                "default": "",
                "no imagined states": "walk=0",
                "no offline training": "repair.offline=0",
            }
        ),
        seeds=5,
    ),
    "door-key": Design(
        {
            "codes": "env=call:door_key.make labels=600 pretrain.transitions=200",
            "pixels": "env=call:pixels.make labels=500",
        },
        add_person(DEFAULT),
    ),
    "discrete": Design(
        {
            "CartPole-v1": "task=CartPole-v1 steps=15000",
            "Acrobot-v1": "task=Acrobot-v1 steps=15000",
            "Empty-Random-6x6": "task=minigrid:MiniGrid-Empty-Random-6x6-v0 steps=8000",
        },
        {"ubp2": f"{PERSON} labels=200"},
        "ubp2",
        first_seed=3,
    ),
    "person-tasks": Design(
        {task: f"task={task}" for task in LABEL_BUDGETS if task not in HARD},
        PERSON_WITH_CURVES,
        "ubp2",
        first_seed=4,
    ),
    "person-hard-tasks": Design(
        {task: f"task={task}" for task in HARD}, PERSON_WITH_CURVES, "ubp2", first_seed=8
    ),
    "person-untuned": Design(
        {task: f"task={task} {ALL_PARTS}" for task in UNTUNED}, PERSON_FINAL_ONLY, "ubp2", seeds=1
    ),
    "person-gymnasium": Design(
        {
            "Pendulum-v1": "task=Pendulum-v1 steps=12000",
            "InvertedPendulum-v5": "task=InvertedPendulum-v5 steps=16000",
            "Hopper-v5": "task=Hopper-v5 steps=50000",
        },
        PERSON_FINAL_ONLY
        | add_person({"true reward": f"method=true_reward discount=0.97 {ALL_PARTS}"}),
        "ubp2",
    ),
    "person-task-ingredients": Design(
        {task: f"task={task} size=small steps=40000" for task in ("drawer-open", "door-open")},
        {
            name: f"{PERSON} video=false {ALL_PARTS} {overrides}"
            for name, overrides in {
                "every part": "",
                "a network for the reward": "agent.distances=0",
                "no steady size": "updates.reward_size=0",
                "no curiosity": "agent_loss.curiosity=0",
                "no scaled changes": "agent.scale_changes=false",
                "dull pairs too": "selector.low_motion_quantile=0",
                "no allowance for slips": "reward_loss.mistakes=0",
                "twice the entropy": "agent_loss.entropy=0.02",
            }.items()
        },
        "ubp2",
        seeds=2,
        first_seed=1,
    ),
    "ubp2-ablations": Design(
        {
            task: f"task={task} evaluations=10 video=false size=full"
            for task in ("door-close", "window-close")
        },
        {
            "UBP²": "",
            "MBP": "method=mbp",
            "optimistic alone": "selector.explore=0",
            "disagreement alone": "selector.explore=0 selector.score=disagreement",
            "entropy alone": "selector.explore=0 selector.score=entropy",
        },
        "ubp2",
    ),
    "optimism": Design(
        {
            task: f"task={task} size=full steps=100000 evaluations=10 video=false"
            for task in EXPLORATION_TASKS
        },
        OPTIMISM,
        "ubp2",
        seeds=4,
    ),
    "person-optimism": Design(
        {
            task: f"task={task} size=medium steps=100000 {PERSON_WITH_CURVES['person']}"
            for task in EXPLORATION_TASKS
        },
        OPTIMISM,
        "ubp2",
        seeds=4,
        first_seed=8,
    ),
    "endings": Design(
        {
            "arrive": "task=endings:Arrive-v0 steps=8000 labels=300 evaluations=1",
            "survive": "task=endings:Survive-v0 steps=8000 labels=300 evaluations=1",
            "InvertedPendulum-v5": "task=InvertedPendulum-v5 steps=16000 labels=300 evaluations=1",
        },
        {name: f"method={name} size=full agent_loss.curiosity=0" for name in ("ubp2", "mbp")}
        | {name: f"method={name}" for name in ("pebble", "rune", "mrn")},
        "ubp2",
    ),
    "baselines": Design(
        {"door-close": "size=full steps=60000 evaluations=10 video=false"},
        {name: f"method={name}" for name in ("ubp2", "pebble", "rune", "mrn", "true_reward")},
        "ubp2",
    ),
}
