import os

import pytest
import torch
from browsers import launch_chromium, launch_firefox
from PIL import Image
from tensordict import TensorDict

from prefworld.teachers import Clips, HumanTeacher, Outcomes
from prefworld.teachers.web import page_state


def render_grey_level(step):
    return Image.new("L", (32, 32), int(step["observation"]))


@pytest.fixture
def make_grey_queries():
    """Build one query per pair of grey levels, as in ``make_grey_queries([10, 200], ...)``."""

    def make_queries(*pairs):
        levels = torch.tensor(pairs).float()[..., None, None].expand(-1, 2, 2, 1)
        segments = TensorDict(observation=levels, action=levels * 0, batch_size=levels.shape[:3])
        return TensorDict(segments=segments, batch_size=[len(pairs)])

    return make_queries


@pytest.fixture
def make_grid_queries():
    """Build queries on 2×3 grids with distinct actions. Each second outcome has a nonzero cell."""

    def make_queries(count, follow_up=0):
        grids = torch.zeros(count, 2, 1, 2, 3, dtype=torch.long)
        action = torch.arange(count).view(-1, 1, 1).expand(-1, 2, 1)
        segments = TensorDict(observation=grids, action=action, batch_size=action.shape)
        segments["next", "observation"] = grids.clone()
        segments["next", "observation"][:, 1, 0, 0, 0] = 1
        queries = TensorDict(segments=segments, batch_size=[count])
        return queries.set("follow_up", torch.full((count,), int(follow_up)))

    return make_queries


@pytest.fixture
def grid_view():
    """A feasibility view whose grey level is 100, plus 100 times the sum of the tile codes."""
    return Outcomes(
        lambda grid: Image.new("L", (120, 80), 100 + 100 * int(grid.sum())),
        ["left"] * 99,
        "Tiles <b>stay</b>.",
        ["floor", "rock"],
    )


@pytest.fixture
def open_teacher(tmp_path, monkeypatch):
    """Open a ``HumanTeacher`` on ``tmp_path``, and close it at teardown."""
    teachers = []
    monkeypatch.setattr(page_state, "UNDO_SECONDS", 1.0)

    def create_teacher(draw=render_grey_level, view=None, **options):
        teachers.append(HumanTeacher(tmp_path, view or Clips(draw), **options))
        return teachers[-1]

    yield create_teacher
    for teacher in teachers:
        teacher.close()


@pytest.fixture(scope="module")
def driver():
    launchers = {"firefox": launch_firefox, "chromium": launch_chromium}
    with launchers[os.environ.get("TEST_BROWSER", "chromium")]() as web_driver:
        yield web_driver


@pytest.fixture
def browser(driver, open_teacher):
    driver.set_window_size(1200, 900)
    yield driver
    driver.get("about:blank")
