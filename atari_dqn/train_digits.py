"""Trains an attention model to read digits. Run the same command again to resume."""

from atari_dqn import cli


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser("train_digits", __doc__)
    parser.add_config_flags("ram_cluttered_mnist or dram_svhn", is_required=True)
    parser.add_argument(
        "--data_dir",
        metavar="DIR",
        help="MNIST's IDX files (default: Keras' loader), or SVHN's train/ and test/",
    )
    parser.add_argument("--root_dir", help="the run directory (default: runs/TASK_CONFIG_seedN)")
    parser.add_argument("--seed", type=cli.parse_count, help="the random seed (default: 1)")
    arguments = vars(parser.parse_flags(argv))
    from atari_dqn import api

    api.train_digits(**arguments)


if __name__ == "__main__":
    cli.run_command(main)
