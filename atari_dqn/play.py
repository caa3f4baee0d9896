"""Shows one episode of a policy, beside its Q-values."""

from atari_dqn import cli


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser("play", __doc__)
    parser.add_policy_argument()
    parser.add_argument("--video", metavar="FILE", help="an .mp4 or .gif (default: a live window)")
    parser.add_argument("--plain", action="store_true", help="show the screen alone")
    parser.add_argument("--saliency", action="store_true", help="mark what the network responds to")
    parser.add_argument("--seconds", type=cli.parse_count, help="stop after this much game time")
    parser.add_episode_flags()
    parser.add_overwrite_flag()
    arguments = vars(parser.parse_flags(argv))
    from atari_dqn import api
    from atari_dqn.runtime.console import print_message

    policy = api.load_policy(arguments.pop("policy"), modules=arguments.pop("modules"))
    print_message(f"Score: {api.play(policy, **arguments):.12g}")
    if arguments["video"]:
        print_message(f"Wrote {arguments['video']}")


if __name__ == "__main__":
    cli.run_command(main)
