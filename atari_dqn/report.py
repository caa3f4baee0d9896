"""Compares runs with each other and with the published scores, as one page and a table."""

from atari_dqn import cli


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser("report", __doc__)
    parser.add_argument("folders", nargs="+", metavar="DIR", help="a run, or a directory of runs")
    parser.add_argument(
        "--output", default="report.html", help="the page; a .csv goes beside it (%(default)s)"
    )
    parser.add_argument("--figures", metavar="DIR", help="also write PDF, PNG and CSV files here")
    parser.add_argument("--labels", default="", help="names for the groups, such as Base,Mine")
    parser.add_argument(
        "--published", default="", help="curves to add, such as zoo_rainbow,zoo_dqn"
    )
    parser.add_overwrite_flag()
    flags = parser.parse_flags(argv)
    from atari_dqn import api
    from atari_dqn.runtime.console import print_message

    print_message("\n".join([*api.report(**vars(flags)), f"Wrote {flags.output}"]))


if __name__ == "__main__":
    cli.run_command(main)
