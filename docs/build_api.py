"""Write docs/api.md from the docstrings: python docs/build_api.py"""

import ast
import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[1]
# The reference's entries, by package. Each is a name, or a class with its documented methods.
PUBLIC = {
    "modules": """
        NetworkDynamics GridAdapter VectorAdapter:for_steps
        WorldModel:predict Ensemble:stacked TileCopyModel TilePointerModel ConvNeXtModel
        VectorDynamics ContactDynamics ObstacleDynamics MixedDynamics LatentLikelihood
        EnsembleDistribution:from_members,mode,sample,log_prob,select_member best_guess rollout
        UncertaintyEstimator:forward MutualInformation PredictiveEntropy EnsembleVariance
        EnsembleStd Doubt RareChanges FeasibilityInformation Agent SACAgent Bonuses
        RewardEnsemble DistanceReward QEnsemble Policy DiscretePolicy Encoder ImageEncoder
        Encoded load_world_model load_reward_model load_policy""",
    "objectives": """
        DLHFLoss PreferenceLoss bradley_terry_loss LikelihoodLoss RehearsalLoss fit_reward
        AgentLoss DynamicsLoss ValueLoss PolicyLoss BonusLoss MetaRewardLoss TrueRewardLoss
        DistillationLoss""",
    "collectors": """
        UncertaintyWeightedCollector:propose QueryContext:rollout,sample_actions,select_data
        StartStateSource:sample Pool GrowingPool PlannedSteps
        CandidateGenerator:__call__,make_queries StepwiseGenerator:make_outcomes ModelSamples
        CategoricalAlternatives ContinuousAlternatives ProductAlternatives MostProbableOutcomes
        BoundaryAlternatives StepClipMixture FreeMotionClips sample_disagreement_queries
        PairSelector:__call__
        GatedClips""",
    "planners": "UBP2Planner OptimisticScore beam_search GraphPlanner:prepare",
    "teachers": """
        Teacher:ask,collect SimulatedTeacher:judge RealismTeacher PersonTeacher ReturnTeacher
        TaskPersonTeacher HumanTeacher VLMTeacher Outcomes Clips FollowUp""",
    "data": """
        PreferenceStore:add,sample,save,load Replay:add,sample Trajectories:labelled_pairs,write
        load_transitions ReaderSettings with_history export_labels import_labels
        make_offline_transitions""",
    "envs": """
        MarkovEnv:initial_states,transition,draw,nearest_outcome,matching_outcome,landmarks
        SokobanEnv MazeEnv SlidingEnv Game2048Env MountainCarEnv AcrobotEnv PointMazeEnv
        GymnasiumWorld RecordedWorld GymnasiumBatch make_task WorldModelEnv LearnedReward
        offline_transitions start_states validation_transitions""",
    "evaluation": "predictions outcome_error play Comparison format_table animate",
    "trainers": """
        RepairRecipe TaskRecipe Run:train,finish command Feedback Learner pretrain
        RenewTrainer:result,outcome RepairReport:evaluate,write make_datasets make_model
        make_teacher make_feedback make_loss TaskTrainer:result UBP2Trainer Updates:steps
        AgentUpdates RewardFitter:update GradientRewardFitter FullBatchRewardFitter
        TrueRewardFitter PebbleUpdates RuneUpdates MrnUpdates TaskReport:evaluate,write make_env
        make_trainer make_task_teacher make_task_feedback make_report load_labels load_records
        prepare_model make_adapter distill make_offline_policy train_iql""",
}
HEAD = "# API reference\n\n`python docs/build_api.py` writes this page from the docstrings."


def parse(path):
    return ast.parse(path.read_text(encoding="utf-8"))


def to_markdown(docstring):
    """Google-style sections become lists, and doctests code blocks."""
    blocks = []
    for block in docstring.split("\n\n"):
        if block.startswith(">>>"):
            blocks.append(f"```pycon\n{block}\n```")
            continue
        block = re.sub(r":\w+:`(.*?)`", r"`\1`", block).replace("``", "`")
        title, _, body = block.partition(":\n    ")
        if title in ("Args", "Attributes"):
            items = re.sub(r"\n +", " ", textwrap.dedent(f"    {body}"))
            block = f"{title}:\n\n" + re.sub(r"(?m)^(.+?): ", r"- `\1`: ", items)
        elif title == "Returns":
            block = f"Returns: {' '.join(body.split())}"
        blocks.append(block)
    return "\n\n".join(blocks)


def format_signature(name, function):
    """The call, with defaults and without annotations."""
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    arguments = re.sub(r"^(self|cls)(, )?", "", ast.unparse(function.args))
    is_property = "property" in map(ast.unparse, function.decorator_list)
    return f"`{name}`" if is_property else f"`{name}({arguments})`"


def format_entry(name, method_names, path):
    """The paragraphs on one class or function, which ``path`` defines."""
    node = next(node for node in parse(path).body if getattr(node, "name", None) == name)
    methods = {child.name: child for child in node.body if isinstance(child, ast.FunctionDef)}
    call = node if isinstance(node, ast.FunctionDef) else methods.get("__init__")
    yield f"### [{name}](../{path.relative_to(ROOT).as_posix()})"
    if call:
        yield format_signature(name, call)
    yield read_docstring(node)
    for method_name in method_names:
        yield format_signature(f"{name}.{method_name}", methods[method_name])
        yield read_docstring(methods[method_name])


def read_docstring(node):
    if not (docstring := ast.get_docstring(node)):
        raise ValueError(f"{node.name} has no docstring")
    return to_markdown(docstring)


def find_exports(package):
    """Each name of a package, with its file. A lazily loaded package lists them in its stub."""
    for node in ast.walk(parse(max((ROOT / package).glob("__init__.py*")))):
        module = (getattr(node, "module", None) or "").removeprefix(f"prefworld.{package}.")
        if (path := ROOT / package / f"{module.replace('.', '/')}.py").exists():
            yield from ((alias.name, path) for alias in node.names)


def build_page():
    parts = [HEAD, " · ".join(f"[{name}](#prefworld{name})" for name in PUBLIC)]
    for package, entries in PUBLIC.items():
        parts += [f"## prefworld.{package}", read_docstring(parse(ROOT / package / "__init__.py"))]
        paths = dict(find_exports(package))
        for entry in entries.split():
            name, *method_names = re.split("[:,]", entry)
            parts += format_entry(name, method_names, paths[name])
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    (ROOT / "docs" / "api.md").write_text(build_page(), encoding="utf-8")
