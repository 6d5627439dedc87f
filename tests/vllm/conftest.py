import os

from tests.vllm.servers import ENVIRONMENT, HAS_VLLM

if HAS_VLLM:
    os.environ.update(ENVIRONMENT)
else:
    collect_ignore_glob = ["test_*.py"]  # scripts/test makes the environments that have it
