"""Grid games: Sokoban, mazes, sliding puzzles and 2048."""
