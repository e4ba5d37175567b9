import argparse
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos.storm import FAKES, Plan, weather

parser = argparse.ArgumentParser(prog="scripts/chaos", description="Exits with 1 unless every failure counts 0.")
parser.add_argument("platforms", nargs="*", metavar="PLATFORM", help=f"{', '.join(FAKES)}; all by default")
parser.add_argument("--seed", type=int, default=Plan.seed, help="chooses the messages, faults and kills")
parser.add_argument("--messages", type=int, default=Plan.messages, help="on each platform")
parser.add_argument("--threads", type=int, default=Plan.threads, help="on each platform")
parser.add_argument("--kills", type=int, default=Plan.kills, help="of Roadie and Pi together")
parser.add_argument(
    "--keep", type=Path, metavar="FOLDER", help="leave the log, the database and the chat in this new folder"
)
options = parser.parse_args()
if unknown := set(options.platforms) - set(FAKES):
    parser.error(f"there is no fake of {', '.join(sorted(unknown))}")
if not 0 < options.threads <= options.messages or options.kills < 1:
    parser.error("it takes a thread, a message for each thread, and a kill")
if options.keep and options.keep.exists():
    parser.error(f"{options.keep} exists")

plan = Plan(options.seed, options.messages, options.threads, options.kills, tuple(options.platforms or FAKES))
started_at = time.monotonic()
with tempfile.TemporaryDirectory(prefix="chaos-") as scratch:
    report = weather(plan, options.keep or scratch)
print(f"Seed {plan.seed}, {time.monotonic() - started_at:.0f} s\n\n{report}")
sys.exit(bool(report.failures))
