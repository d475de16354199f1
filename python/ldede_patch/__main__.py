"""The `ldede-patch` command."""

import signal
import sys

from ._engine import native


def main() -> int:
    # The command handles Ctrl-C itself.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return native.run(sys.argv, [sys.executable, "-m", "ldede_patch"])


if __name__ == "__main__":
    sys.exit(main())
