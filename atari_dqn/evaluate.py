"""Scores a policy, by default under the protocol of the config that trained it."""

import dataclasses
import json

from atari_dqn import cli


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser("evaluate", __doc__)
    parser.add_policy_argument()
    parser.add_argument(
        "--episodes", type=cli.parse_count, help="how many (default: the protocol's)"
    )
    parser.add_episode_flags()
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    arguments = vars(parser.parse_flags(argv))
    from atari_dqn import api
    from atari_dqn.runtime.console import ProgressBar, print_message

    policy = api.load_policy(arguments.pop("policy"), modules=arguments.pop("modules"))
    is_json, total = arguments.pop("json"), arguments["episodes"] or policy.card.evaluation.episodes
    with ProgressBar(total=total, unit=" episodes", disable=None, leave=False) as bar:
        result = api.evaluate(policy, report=lambda count: bar.update(count - bar.n), **arguments)
    text = f"{result}\nPolicy: {policy.directory}, trained for {policy.card.steps:,} steps"
    print_message(json.dumps(dataclasses.asdict(result)) if is_json else text)


if __name__ == "__main__":
    cli.run_command(main)
