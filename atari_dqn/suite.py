"""Trains one config on many games, seeds and settings. Run the same command again to resume."""

import shlex
from typing import Any

from atari_dqn import cli


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser("suite", __doc__)
    parser.add_training_flags(is_required=True)
    lists: dict[str, Any] = {"nargs": "+", "action": "extend"}
    parser.add_argument(
        "--games", help="such as Pong,Qbert, nature49, atari57 or atari100k", **lists
    )
    parser.add_argument("--seeds", help="such as 1,2,3 or 1-5 (default: the config's)", **lists)
    parser.add_argument(
        "--sweep", action="append", help="such as 'Dqn.gamma=[0.9, 0.99]' (repeatable, a grid)"
    )
    parser.add_argument("--workers", type=cli.parse_count, help="runs at a time (default: cores)")
    parser.add_argument("--root_dir", required=True, help="holds each run as GAME/seedN")
    parser.add_argument("--ray_address", help="runs on this Ray cluster, not on this machine")
    flags = parser.parse_flags(argv)
    from atari_dqn import api
    from atari_dqn.runtime.console import print_message

    root = shlex.quote(str(api.suite(**vars(flags))))
    if not flags.sweep:  # A sweep ends with its ranking.
        print_message(f"See the results with: python -m atari_dqn.report {root}")


if __name__ == "__main__":
    cli.run_command(main)
