"""Label storage, the replay buffer, offline data readers, and label import and export."""

from prefworld.data.exchange import export_labels, import_labels
from prefworld.data.histories import with_history
from prefworld.data.logs import ReaderSettings
from prefworld.data.offline_rl import make_offline_transitions
from prefworld.data.pairs import answers_to_pairs, subsample_segments
from prefworld.data.replay import Replay
from prefworld.data.store import PreferenceStore
from prefworld.data.trajectories import Trajectories
from prefworld.data.transitions import load_transitions

__all__ = [
    "PreferenceStore",
    "ReaderSettings",
    "Replay",
    "Trajectories",
    "answers_to_pairs",
    "export_labels",
    "import_labels",
    "load_transitions",
    "make_offline_transitions",
    "subsample_segments",
    "with_history",
]
