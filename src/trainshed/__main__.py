import sys

from trainshed.cli.main import main

sys.exit(main())
