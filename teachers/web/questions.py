"""The texts of the questions and their choices, which are the same for every pair."""

from prefworld.teachers.web.views import Outcomes, View

# For each query type, the text of each choice by its value.
CHOICES = {
    "preference": {
        "left": "1 is better",
        "right": "2 is better",
        "equal": "Equal",
        "skip": "Can’t tell",
    },
    "verdict": {
        "only_left": "Only 1",
        "only_right": "Only 2",
        "both": "Both",
        "neither": "Neither",
        "skip": "Can’t tell",
    },
    "closer": {"left": "1 is closer", "right": "2 is closer", "equal": "Alike"},
    "where": {"all": "That’s all", "more": "More are wrong"},
}
FOLLOW_UP_QUESTIONS = {
    "closer": "Which is closer to what would happen?",
    "where": "Where is this one wrong? Mark up to three cells.",
}
SIDE_TITLES = {"preference": "Clip", "verdict": "After: outcome"}


def get_query_type(view: View) -> str:
    """Return the key of ``CHOICES`` for the first question about each pair of ``view``."""
    return "verdict" if isinstance(view, Outcomes) else "preference"


def join_description(view: View, description: str) -> str:
    """Return the user's ``description``, followed by any that ``view`` has of its environment."""
    about = view.about if isinstance(view, Outcomes) else ""
    return f"{description}\n{about}".strip()
