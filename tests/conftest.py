import os

os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
os.environ["VLLM_NO_USAGE_STATS"] = "1"
os.environ["VLLM_HOST_IP"] = "127.0.0.1"
