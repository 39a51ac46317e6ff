import sys

from gpu_arch.cli import main

sys.exit(main())
