from tests.vllm.servers import HAS_ENGINE

if not HAS_ENGINE:
    collect_ignore = ["test_example.py"]  # scripts/test makes the environment that has one
