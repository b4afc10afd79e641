"""The description, label budget and step budget of each Meta-World task."""

META_WORLD_TASKS = {  # the instruction on the labelling page
    "assembly": "Pick up the ring and drop it over the peg.",
    "basketball": "Pick up the ball and drop it through the hoop.",
    "bin-picking": "Move the cube from its bin into the other.",
    "box-close": "Pick up the lid and put it on the box.",
    "button-press": "Push the button in.",
    "button-press-topdown": "Push the button down from above.",
    "button-press-topdown-wall": "Get past the wall and push the button down.",
    "button-press-wall": "Get past the wall and push the button in.",
    "coffee-button": "Push the button of the coffee machine.",
    "coffee-pull": "Pull the mug out from under the machine, to the marker.",
    "coffee-push": "Push the mug under the coffee machine.",
    "dial-turn": "Turn the dial half a turn.",
    "disassemble": "Lift the ring off the peg.",
    "door-close": "Push the door shut.",
    "door-lock": "Turn the door's lock down.",
    "door-open": "Pull the door open by its handle.",
    "door-unlock": "Turn the door's lock up.",
    "drawer-close": "Push the drawer shut.",
    "drawer-open": "Pull the drawer out by its handle.",
    "faucet-close": "Swing the tap's handle round to the marker.",
    "faucet-open": "Swing the tap's handle round to the marker.",
    "hammer": "Pick up the hammer and drive the nail in.",
    "hand-insert": "Bring the block down into the hole in the table.",
    "handle-press": "Press the handle down.",
    "handle-press-side": "Press the handle down.",
    "handle-pull": "Pull the handle up.",
    "handle-pull-side": "Pull the handle up.",
    "lever-pull": "Raise the lever until it stands upright.",
    "peg-insert-side": "Pick up the peg and slide it into the hole.",
    "peg-unplug-side": "Pull the plug out of its socket.",
    "pick-out-of-hole": "Lift the puck out of the hole, to the marker.",
    "pick-place": "Pick up the puck and hold it at the marker.",
    "pick-place-wall": "Carry the puck over the wall, to the marker.",
    "plate-slide": "Slide the plate into the goal.",
    "plate-slide-back": "Slide the plate out of the goal, to the marker.",
    "plate-slide-back-side": "Slide the plate sideways out of the goal, to the marker.",
    "plate-slide-side": "Slide the plate sideways into the goal.",
    "push": "Push the puck to the marker.",
    "push-back": "Draw the block back to the marker.",
    "push-wall": "Push the puck round the wall, to the marker.",
    "reach": "Move the gripper to the marker.",
    "reach-wall": "Move the gripper over the wall, to the marker.",
    "shelf-place": "Pick up the block and put it on the shelf.",
    "soccer": "Push the ball into the goal.",
    "stick-pull": "Pick up the stick and drag the flask with it, to the marker.",
    "stick-push": "Pick up the stick and push the flask with it, to the marker.",
    "sweep": "Sweep the block off the table's edge.",
    "sweep-into": "Sweep the block into the hole at the marker.",
    "window-close": "Slide the window shut.",
    "window-open": "Slide the window open.",
}
APPROACH_HINT = (
    "If the object moves alike in both clips, or in neither, prefer the gripper that is nearer "
    "to what it must reach."
)
LABEL_BUDGETS = {  # as published
    "door-close": 500,
    "window-close": 500,
    "handle-press": 1000,
    "coffee-button": 1000,
    "faucet-open": 2000,
    "door-open": 2000,
    "door-unlock": 2500,
    "sweep-into": 5000,
    "drawer-open": 5000,
    "hammer": 10000,
}
PERSON_BUDGETS = {  # (labels, steps) with a human teacher
    **dict.fromkeys(list(LABEL_BUDGETS)[:5], (100, 50_000)),
    **dict.fromkeys(("door-open", "door-unlock", "drawer-open"), (250, 100_000)),
    **dict.fromkeys(("sweep-into", "hammer"), (1000, 300_000)),
}
PERSON_SIZES = {  # the model size with a human teacher; other tasks use "small"
    **dict.fromkeys(("door-open", "door-unlock", "drawer-open"), "medium"),
    **dict.fromkeys(("sweep-into", "hammer"), "large"),
}
# These tasks use the full model size with any other teacher.
FULL_SIZE_TASKS = ("door-unlock", "sweep-into", "drawer-open", "hammer")
ACTION_REPEAT = 2


def get_default_action_repeat(task: str) -> int:
    """Return the number of simulator steps per action for ``task``."""
    return ACTION_REPEAT if task in META_WORLD_TASKS else 1
