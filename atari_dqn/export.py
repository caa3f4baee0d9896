"""Writes a policy in a format that loads without atari_dqn."""

from atari_dqn import cli


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser("export", __doc__)
    parser.add_policy_argument()
    parser.add_argument("--format", required=True, help="saved_model, keras or litert")
    parser.add_argument("--output", required=True, metavar="PATH", help="the file or directory")
    parser.add_overwrite_flag()
    flags = parser.parse_flags(argv)
    from atari_dqn import api
    from atari_dqn.runtime.console import print_message

    api.export(flags.policy, flags.format, flags.output, overwrite=flags.overwrite)
    print_message(f"Wrote {flags.output}")


if __name__ == "__main__":
    cli.run_command(main)
