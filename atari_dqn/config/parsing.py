"""Parses gin files into statements that record their file and line. Nothing is imported."""

import dataclasses
import re
import tokenize
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from gin import config_parser

from atari_dqn.runtime.errors import UserError, format_suggestions

_PACKAGE = Path(__file__).parents[1]
# Inside the package when installed, and beside it in a checkout.
SHIPPED_CONFIGS = next(
    path for path in (_PACKAGE / "gin_configs", _PACKAGE.parent / "gin_configs") if path.is_dir()
)
_MAX_FILE_BYTES = 1_000_000
_CONTINUATION_LINE = re.compile(r"\s*($|[-#()\[\]{}\d'\"@%])")  # Blank, a comment or a value.
_DOTTED_THOUSANDS = re.compile(r"[^#]*=\s*[1-9]\d{0,2}\.000\s*(#|$)")


@dataclasses.dataclass(frozen=True)
class Reference:
    """`@name` or `@name()`, not yet looked up."""

    name: str
    is_called: bool

    def __repr__(self) -> str:
        return f"@{self.name}{'()' * self.is_called}"


@dataclasses.dataclass(frozen=True)
class Macro:
    """`%name`: a macro or a gin constant."""

    name: str

    def __repr__(self) -> str:
        return f"%{self.name}"


class AmbiguousFloat(float):
    """A number such as 100.000, which as a count could mean 100 or 100,000."""


@dataclasses.dataclass(frozen=True)
class Binding:
    """`selector.parameter = value`, from `origin`. A macro's definition has no parameter."""

    selector: str
    parameter: str
    value: Any
    origin: str
    is_shipped: bool = False  # A user may leave parts of a shipped config unused.

    @property
    def name(self) -> str:
        return f"{self.selector}.{self.parameter}" if self.parameter else self.selector

    def __str__(self) -> str:
        return f"{self.name} = {self.value!r} ({self.origin})"

    def create_error(self, message: str) -> UserError:
        return UserError(f"{message}\n  {self}")


@dataclasses.dataclass(frozen=True)
class Import:
    """`import module`, to be searched for in `directory` as well as on `sys.path`."""

    module: str
    directory: Path
    origin: str


Statement = Binding | Import


class _PlaceholderDelegate(config_parser.ParserDelegate):
    def configurable_reference(self, name: str, evaluate: bool) -> Reference:
        return Reference(name, evaluate)

    def macro(self, name: str) -> Macro:
        return Macro(name)


def find_gin_file(name: str, including_file: Path | None = None) -> Path:
    """Resolves `name`: a path or a shipped config, with or without `gin_configs/` and `.gin`."""
    typed = Path(name.strip()).expanduser()
    path = including_file.parent / typed if including_file else typed
    if path.is_file():
        return path
    shipped = {config.stem: config for config in sorted(SHIPPED_CONFIGS.glob("*.gin"))}
    stem = typed.name.lower().removesuffix(".gin")
    is_shipped = stem in shipped and str(typed.parent) in (".", "gin_configs")
    local = Path(f"{path}.gin")
    if local.is_file() and local != including_file:
        if is_shipped and local.read_bytes() != shipped[stem].read_bytes():
            raise UserError(
                f"{name} is ambiguous. Write {typed}.gin for {local.absolute()}, or "
                f"gin_configs/{stem}.gin for the shipped config."
            )
        return shipped[stem] if is_shipped else local
    if is_shipped:
        return shipped[stem]
    raise UserError(
        f"There is no gin file {path}.{format_suggestions(stem, shipped)} "
        f"The shipped configs are {', '.join(shipped)}."
    )


def is_shipped_config(path: Path) -> bool:
    return path.resolve().parent == SHIPPED_CONFIGS.resolve()


def parse_file(path: Path, include_stack: tuple[Path, ...] = ()) -> Iterator[Statement]:
    if path.resolve() in include_stack:
        raise UserError(f"{path} includes itself.")
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise UserError(f"{path} is over {_MAX_FILE_BYTES:,} bytes, too large for a gin file.")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    yield from parse_text(text, path, (*include_stack, path.resolve()))


def parse_text(
    text: str, path: Path | None = None, include_stack: tuple[Path, ...] = ()
) -> Iterator[Statement]:
    """Yields the statements of `text`, which is from `path` or a flag, with includes expanded."""

    def format_origin(line_number: int) -> str:
        return f"{path}, line {line_number}" if path else "--gin_param"

    lines = text.split("\n")
    statements: list[Any] = []
    try:
        for statement in config_parser.ConfigParser(text + "\n", _PlaceholderDelegate()):
            statements.append(statement)
    except (SyntaxError, tokenize.TokenError, ValueError, TypeError) as error:
        # The parser's own line number is that of the next line, if a bracket is left open.
        first = statements[-1].location.line_num if statements else 0
        starts = (i for i in range(first, len(lines)) if not _CONTINUATION_LINE.match(lines[i]))
        index = next(starts, len(lines) - 1)
        raise UserError(
            "This is not gin syntax. Write Name.setting = value, with text in quotes, True or "
            f"False, and no thousands separators but _.\n"
            f"  {lines[index].strip()[:200]} ({format_origin(index + 1)})"
        ) from error

    is_shipped = path is not None and is_shipped_config(path)
    for statement in statements:
        origin = format_origin(statement.location.line_num)
        match statement:
            case config_parser.BindingStatement(scope, selector, parameter, value):
                if _DOTTED_THOUSANDS.match(lines[statement.location.line_num - 1]):
                    value = AmbiguousFloat(value)
                selector = f"{scope}/{selector}" if scope else selector
                yield Binding(selector, parameter, value, origin, is_shipped)
            case config_parser.IncludeStatement(name):
                try:
                    included = find_gin_file(name, path)
                except UserError as error:
                    raise UserError(f"{error}\n  include {name!r} ({origin})") from None
                yield from parse_file(included, include_stack)
            case config_parser.ImportStatement():
                yield Import(statement.module, path.parent if path else Path(), origin)


def parse_value(text: str) -> Any:
    """Parses one gin value, such as a setting in a stored file."""
    try:
        return config_parser.ConfigParser(text + "\n", _PlaceholderDelegate()).parse_value()
    except (SyntaxError, tokenize.TokenError, ValueError, TypeError) as error:
        raise UserError(f"{text[:200]!r} is not a gin value.") from error


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Applies `function` to each item of `value` that is not a list, tuple or dict."""
    if isinstance(value, dict):
        return {map_leaves(function, k): map_leaves(function, v) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map_leaves(function, item) for item in value)
    return function(value)


def list_references(value: Any) -> list[Reference]:
    leaves: list[Any] = []
    map_leaves(leaves.append, value)
    return [leaf for leaf in leaves if isinstance(leaf, Reference)]
