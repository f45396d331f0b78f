"""`python -m headrace`, the same as the `headrace` command."""

import sys

from ._cli import main

sys.exit(main())
