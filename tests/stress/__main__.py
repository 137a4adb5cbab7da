"""Compares cached answers with the database's under concurrent writers. Exits with status 1 if one differs."""

import argparse
import sys

from tests.postgres_server import PostgresServer
from tests.stress.campaign import TARGETS, Campaign


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.stress", description=__doc__)
    add = parser.add_argument
    add("--targets", nargs="+", choices=TARGETS, default=TARGETS)
    add("--answers", type=int, default=20_000, help="from the cache, for each target (default: 20000)")
    add("--seconds", type=float, default=3600, help="the most for each target (default: 3600)")
    add("--seed", type=int, default=1)
    options = parser.parse_args()
    has_passed = True
    with PostgresServer() as server:
        for target in options.targets:
            campaign = Campaign(target, server, options.seed, options.answers, 1, options.seconds).run()
            counts = ", ".join(f"{count:,} {name}" for name, count in sorted(campaign.counts.items()))
            print(f"{target}: {len(campaign.differences)} differences; {counts}", *campaign.differences, sep="\n")
            has_passed &= not campaign.differences and campaign.counts["cached"] >= options.answers
    return 0 if has_passed else 1


if __name__ == "__main__":
    sys.exit(main())
