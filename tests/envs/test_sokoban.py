import pytest
import torch

from prefworld.envs import SokobanEnv, generate_levels, read_levels
from prefworld.envs.grids.jumanji_bridge import batch_jax_function, find_first_cell, import_jumanji
from prefworld.envs.grids.sokoban_levels import BOX, MAX_BYTES, SYMBOLS

LEVEL = """\
##########
#        #
#  @$ .  #
#        #
#  *     #
#        #
#    $   #
#     .  #
#        #
##########
"""


@pytest.fixture(scope="module")
def env():
    return SokobanEnv()


def make_corridor(text):
    grid = torch.ones(10, 10, dtype=torch.long)
    grid[4, 1 : 1 + len(text)] = torch.tensor([SYMBOLS.index(symbol) for symbol in text])
    return grid


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("@ ", " @"),
        ("@#", "@#"),
        ("@$ ", " @$"),
        ("@$$ ", "@$$ "),
        ("@$#", "@$#"),
        ("+$.", ".@*"),
        ("@* ", " +$"),
    ],
)
def test_moves_in_all_four_directions(env, before, after):
    for turns, action in enumerate([1, 0, 3, 2]):  # right, up, left, down
        outcome = env.transition(make_corridor(before).rot90(turns), torch.tensor(action))
        assert outcome.equal(make_corridor(after).rot90(turns))


def test_generated_levels_are_seeded_varied_and_solvable(env):
    levels, solutions = generate_levels(300, seed=1)
    assert levels.equal(generate_levels(300, seed=1)[0])
    assert not levels.equal(generate_levels(300, seed=2)[0])
    assert len((levels == 1).unique(dim=0)) == 300
    assert ((levels == BOX).sum((1, 2)) >= 2).all()
    for action in solutions.T:
        outcome = env.transition(levels, action.clamp_min(0))
        levels = outcome.where(action[:, None, None] >= 0, levels)
    assert not (levels == BOX).any()


@pytest.mark.parametrize(
    "reformat_text",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "  \n"),
        lambda text: text.replace("\n", "\n\n"),
        lambda text: f"My levels\n; 0\n{text}".rstrip(),
        lambda text: text.replace(" ", "-"),
    ],
)
def test_read_levels_accepts_formatting_variants(tmp_path, reformat_text):
    (tmp_path / "LEVELS.TXT").write_text(reformat_text(LEVEL), encoding="utf-8", newline="")
    expected = [[SYMBOLS.index(symbol) for symbol in line] for line in LEVEL.splitlines()]
    assert read_levels(tmp_path).tolist() == [expected]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (LEVEL.replace("*", "x"), r"bad.txt, line 5: 'x' is not one of the tiles"),
        (LEVEL.replace("#  *  ", "#  * "), "line 5: the row has 9 cells"),
        (LEVEL.replace("*", "@"), "line 1: the level has 2 players"),
        (LEVEL.replace("*", "$"), "3 off-target boxes for 2 free targets"),
        (LEVEL[11:], "line 1: the level has 9 rows"),
        ("; nothing\n", "found no levels"),
        (LEVEL + LEVEL, "at least 2 distinct layouts"),
    ],
)
def test_malformed_level_raises_a_specific_error(tmp_path, text, expected_message):
    (tmp_path / "bad.txt").write_text(text)
    with pytest.raises(ValueError, match=expected_message):
        SokobanEnv(tmp_path / "bad.txt")


def test_oversized_file_is_rejected_before_parsing(tmp_path):
    with (tmp_path / "huge.txt").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(ValueError, match="limit of 128 MiB"):
        read_levels(tmp_path)


def test_read_levels_includes_xsb_files_and_skips_quoted_titles(tmp_path):
    level = "\n".join(["#" * 10, "#@$.     #", *["#        #"] * 7, "#" * 10])
    (tmp_path / "a.txt").write_text(level)
    (tmp_path / "b.XSB").write_text(f"'First'\n{level}\n\"Second\"\n{level}")
    assert read_levels(tmp_path).shape == (3, 10, 10)


def test_transition_matches_jumanji_on_random_boards(env):
    sokoban = import_jumanji("routing.sokoban")
    game = sokoban.Sokoban(import_jumanji("routing.sokoban.generator").ToyGenerator())

    def step(grid, action):
        player, box = (grid == 3) | (grid == 5), (grid == 4) | (grid == 6)
        state = sokoban.State(
            key=None,
            fixed_grid=1 * (grid == 1) + 2 * ((grid == 2) | (grid >= 5)),
            variable_grid=3 * player + 4 * box,
            agent_location=find_first_cell(player),
            step_count=0,
        )
        state, _ = game.step(state, action)
        return game.grid_combine(state.variable_grid, state.fixed_grid)

    grids = torch.tensor([0, 0, 1, 2, 4, 6])[torch.randint(6, (1000, 100))]
    actions = torch.randint(4, (1000,))
    grids.scatter_(1, torch.randint(100, (1000, 2)), 3 + 2 * torch.randint(2, (1000, 2)))
    grids = grids.view(-1, 10, 10)
    assert env.transition(grids, actions).equal(batch_jax_function(step)(grids, actions))
