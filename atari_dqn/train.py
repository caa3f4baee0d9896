"""Trains an agent. Run the same command again to resume."""

from atari_dqn import cli


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser("train", __doc__)
    parser.add_training_flags(is_required=False)  # Not for --list_games.
    parser.add_argument("--game", help="the game's name or Gymnasium id (default: Pong)")
    parser.add_argument("--root_dir", help="the run directory (default: runs/GAME_CONFIG_seedN)")
    parser.add_argument("--seed", type=cli.parse_count, help="the random seed (default: 1)")
    parser.add_argument("--list_games", action="store_true", help="list the games and exit")
    arguments = vars(parser.parse_flags(argv))
    from atari_dqn import api
    from atari_dqn.environments import names
    from atari_dqn.runtime.console import print_message

    if arguments.pop("list_games"):
        print_message("\n".join(names.get_roms()))
    elif not arguments["gin_file"]:
        parser.error("--gin_file is required. Try --gin_file=quick")
    else:
        api.train(**arguments)


if __name__ == "__main__":
    cli.run_command(main)
