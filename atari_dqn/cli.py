"""The flags and error handling that commands share. It imports nothing slow, for --help."""

import argparse
import re
import signal
import sys
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from typing import NoReturn

from atari_dqn.runtime import imports
from atari_dqn.runtime.errors import UserError, format_suggestions


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str | None) -> None:
        super().__init__(
            f"python -m atari_dqn.{command}", description=description, allow_abbrev=False
        )

    def add_training_flags(self, *, is_required: bool) -> None:
        self.add_config_flags("quick, nature or rainbow", is_required=is_required)
        self.add_argument("--init_from", metavar="RUN_OR_POLICY", help="the weights to fine-tune")

    def add_config_flags(self, example_configs: str, *, is_required: bool) -> None:
        self.add_argument(
            "--gin_file",
            action="append",
            required=is_required,
            metavar="FILE",
            help=f"a gin file, or a shipped one such as {example_configs} (repeatable)",
        )
        self.add_argument(
            "--gin_param",
            "--gin_bindings",
            action="append",
            default=[],
            dest="gin_params",
            metavar="BINDING",
            help="a binding such as 'Schedule.log_every_steps=1000' (repeatable)",
        )
        self.add_argument("--steps", type=parse_count, help="total steps (default: the config's)")
        self.add_argument(
            "--allow_code_change", action="store_true", help="resume although your code has changed"
        )

    def add_policy_argument(self) -> None:
        self.add_argument(
            "policy",
            metavar="RUN_OR_POLICY",
            help="a run directory, a policy directory, or a shipped policy: pong or breakout",
        )

    def add_episode_flags(self) -> None:
        self.add_argument(
            "--seed", type=parse_count, default=1, help="the random seed (default: 1)"
        )
        protocol = self.add_argument_group("protocol", "The defaults are stored with the policy.")
        for name in ("epsilon", "sticky_action_probability"):
            protocol.add_argument(f"--{name}", type=float, metavar="PROBABILITY")
        for name in ("max_game_frames", "mode", "difficulty"):
            protocol.add_argument(f"--{name}", type=parse_count, metavar="N")
        self.add_argument(
            "--import",
            dest="modules",
            action="append",
            default=[],
            metavar="MODULE",
            help="a module of yours that registers the policy's environment or layers",
        )

    def add_overwrite_flag(self) -> None:
        self.add_argument("--overwrite", action="store_true", help="replace an existing output")

    def parse_flags(self, argv: list[str] | None) -> argparse.Namespace:
        flags, unknown = self.parse_known_args(argv)
        if unknown:
            name = unknown[0].partition("=")[0]
            advice = format_suggestions(name, self._option_string_actions)
            if not name.startswith("-"):
                advice = " Put quotes around a value with spaces, and commas between items."
            self.error(f"unknown argument {name}.{advice}")
        return flags

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"Error: {message}\nSee {self.prog} --help\n")


def parse_count(text: str) -> int:
    """Reads 1000000, 1_000_000, 1,000,000 or 1e6."""
    if re.fullmatch(r"\s*[1-9]\d{0,2}\.\d{3}\s*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is ambiguous: write it without a point")
    try:
        is_grouped = re.fullmatch(r"\s*[1-9]\d{0,2}(,\d{3})+\s*", text)
        number = Decimal(text.replace(",", "") if is_grouped else text)
        if 0 <= number < 10**18 and number == int(number):
            return int(number)
    except InvalidOperation:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a whole number such as 30 or 1e6")


def run_command(main: Callable[[], None]) -> NoReturn:
    """A user's mistake ends in a message. A bug of ours keeps its traceback."""
    imports.skip_garbage_collection_at_exit()
    try:
        main()
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt as interrupt:
        sys.exit(128 + getattr(interrupt, "signal_number", signal.SIGINT))
    sys.exit(0)
