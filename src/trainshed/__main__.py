"""The entry point of `python -m trainshed`."""

import sys

from trainshed.cli.main import main

sys.exit(main())
