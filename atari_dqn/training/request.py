"""What a caller asks to train, as plain data. It does not import TensorFlow."""

import dataclasses
from pathlib import Path

from atari_dqn.config import parsing
from atari_dqn.config.parsing import Binding, Import, Statement
from atari_dqn.environments import names
from atari_dqn.runs.directory import find_enclosing_run
from atari_dqn.runs.formats import DIGIT_EXPERIMENT
from atari_dqn.runtime import files
from atari_dqn.runtime.errors import SettingError, UserError


@dataclasses.dataclass(frozen=True)
class TrainRequest:
    """The arguments of `api.train` or, if `is_digit_run`, of `api.train_digits`."""

    gin_files: tuple[str, ...]  # Absolute, or shipped: another machine has those elsewhere.
    gin_params: tuple[str, ...] = ()
    game: str | None = None
    seed: int | None = None
    steps: int | None = None
    root_dir: str | None = None
    allow_code_change: bool = False
    init_from: str | None = None  # A policy directory.
    is_digit_run: bool = False
    data_dir: str | None = None

    def parse_statements(self) -> tuple[list[Statement], list[str]]:
        """Returns the gin statements, with the flags last, and notes for the user."""
        paths = (parsing.SHIPPED_CONFIGS / name for name in self.gin_files)
        statements = [each for path in paths for each in parsing.parse_file(path)]
        statements += [each for x in self.gin_params for each in parsing.parse_text(x.strip())]
        self._check_command(statements)
        experiment = DIGIT_EXPERIMENT if self.is_digit_run else "Experiment"
        flags = [
            Binding("Atari", "game", self.game, "--game"),
            Binding(experiment, "seed", self.seed, "--seed"),
            Binding("Schedule", "total_steps", self.steps, "--steps"),
        ]
        statements += [flag for flag in flags if flag.value is not None]
        notes = []
        for index, each in enumerate(statements):
            if isinstance(each, Import):
                statements[index] = _redirect_import_from_run(each)
            elif each.name == "Atari.game" and isinstance(each.value, str):
                try:
                    game = names.resolve_game(each.value)
                except SettingError as error:
                    raise each.create_error(error.message) from None
                statements[index] = dataclasses.replace(each, value=game)
                notes = [
                    f"{each.value.strip()} is read as the game {game}. Frame skip, sticky actions "
                    "and observations are the gin config's, not the id's."
                ] * names.is_gym_id(each.value)
        return statements, notes

    def _check_command(self, statements: list[Statement]) -> None:
        """Each command would ignore the bindings of the other's shipped configs."""
        bindings = (each for each in statements if isinstance(each, Binding))
        binding = next((x for x in bindings if x.selector.endswith(DIGIT_EXPERIMENT)), None)
        if binding and not self.is_digit_run:
            raise binding.create_error(
                "This config trains a digit model. Run it with python -m atari_dqn.train_digits."
            )
        if self.is_digit_run and not binding:
            raise UserError(
                f"The config binds no setting of {DIGIT_EXPERIMENT}. Try --gin_file=ram_mnist, or "
                "train an agent with python -m atari_dqn.train."
            )


def _redirect_import_from_run(statement: Import) -> Import:
    """A run may be someone else's, so its files are never imported. It records where to look."""
    if statement.origin == "--gin_param" or not (run := find_enclosing_run(statement.directory)):
        return statement
    record = run.read_record()
    directory = Path(record.import_directories.get(statement.module, "") if record else "")
    is_trusted = directory == directory.resolve() and not files.is_inside(directory, run.root)
    return dataclasses.replace(statement, directory=directory if is_trusted else Path())
