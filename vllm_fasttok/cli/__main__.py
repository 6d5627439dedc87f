import sys

from vllm_fasttok.cli import main

if __name__ == "__main__":
    sys.exit(main())
