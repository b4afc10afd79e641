"""The teacher that a run's recipe names."""

from collections.abc import Callable
from functools import partial
from typing import Any

from prefworld.modules.extras import import_object
from prefworld.modules.lookup import lookup_option
from prefworld.teachers import HumanTeacher, Teacher, VLMTeacher
from prefworld.teachers.teacher import NoTeacher
from prefworld.teachers.web.views import View
from prefworld.trainers.runs.run import Run


def open_teacher(
    run: Run,
    simulated: dict[str, Callable[[], Teacher]],
    make_view: Callable[[Callable | None], View],
    description: str = "",
) -> Teacher:
    """Build the teacher that ``run.recipe.teacher`` names.

    Args:
        run: supplies the recipe and the directory, and closes the teacher on exit.
        simulated: a factory for each simulated teacher, by name.
        make_view: builds the labelling page's view from the ``human.draw`` function, or from None.
        description: the task description on the page, unless ``human.description`` is set.
    """
    recipe = run.recipe
    if recipe.teacher == "none" and not recipe.stored_labels:
        raise ValueError("teacher=none needs stored_labels to learn from")

    def make_queued_teacher(teacher_class: Callable[..., Teacher], **options: Any) -> Teacher:
        human = recipe.human
        return teacher_class(
            run.folder,
            make_view(import_object(human.draw) if human.draw else None),
            description=human.description or description,
            budget=max(recipe.labels - run.stored_labels.spent, 0),
            **options,
        )

    page_options = {name: recipe.human[name] for name in ("host", "port", "overlap")}
    factories = simulated | {
        "human": partial(make_queued_teacher, HumanTeacher, **page_options),
        "vlm": partial(make_queued_teacher, VLMTeacher, **recipe.vlm),
        "none": NoTeacher,
    }
    teacher = lookup_option(factories, recipe.teacher, "teacher")()
    run.callback(teacher.close)
    return teacher
