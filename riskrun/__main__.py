"""``python -m riskrun``, which is also how torchrun starts a worker."""

import sys

from riskrun.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
