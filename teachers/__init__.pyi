from .names import B_PREF
from .person import PersonTeacher, TaskPersonTeacher
from .realism import RealismTeacher
from .returns import ReturnTeacher
from .teacher import SimulatedTeacher, Teacher
from .verdicts import FollowUp
from .vlm import VLMTeacher
from .web.clips import Clips, ReenactedClips
from .web.human import HumanTeacher
from .web.views import Outcomes, RenderedFrames

__all__ = [
    "B_PREF",
    "Clips",
    "FollowUp",
    "HumanTeacher",
    "Outcomes",
    "PersonTeacher",
    "RealismTeacher",
    "ReenactedClips",
    "RenderedFrames",
    "ReturnTeacher",
    "SimulatedTeacher",
    "TaskPersonTeacher",
    "Teacher",
    "VLMTeacher",
]
