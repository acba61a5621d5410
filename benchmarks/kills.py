"""`python -m benchmarks.kills [stock] [tuned] [rabbitmq]`: 100,000 inputs through 20 kills of the daemon."""

import asyncio
import sys
import tempfile
from pathlib import Path

from tests.live.kills import BROKERS, through_kills


def is_exact(name: str) -> bool:
    with tempfile.TemporaryDirectory() as place:
        broker = BROKERS[name](folder := Path(place))
        try:
            counts = asyncio.run(through_kills(broker.start(), folder, 100_000, 20, alike=name != "rabbitmq"))
        finally:
            broker.kill()
    print(f"{name}:", ", ".join(f"{count:,} {what}" for what, count in counts._asdict().items()), flush=True)
    return bool(not counts.doubled and counts.sent - counts.counted == counts.missing == counts.dropped)


if __name__ == "__main__":
    sys.exit(sum(not is_exact(name) for name in sys.argv[1:] or BROKERS))
