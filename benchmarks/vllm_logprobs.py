"""vLLM's conversion of top-5 logprobs to text, on the renderer's own tokenizer.

.venv-render/bin/python -m benchmarks.vllm_logprobs
"""

import os
import random
import time

from tests.support import available, folder_of
from tests.vllm.servers import CHAT_MODEL, ENVIRONMENT

if __name__ == "__main__":
    os.environ.update(ENVIRONMENT)
    from vllm.tokenizers.detokenizer_utils import convert_ids_list_to_tokens

    from tests.vllm.renderers import both

    for family in available("smollm2", "qwen3", "llama2"):
        tokenizers = [r.tokenizer for r in both(CHAT_MODEL, tokenizer=str(folder_of(family)))]
        steps = [random.Random(step).sample(range(len(tokenizers[0])), 5) for step in range(2000)]
        first, later = [], []
        for tokenizer in tokenizers:
            for times, part in ((first, steps[:1]), (later, steps)):
                start = time.process_time()
                for ids in part:
                    convert_ids_list_to_tokens(tokenizer, ids)
                times.append((time.process_time() - start) / len(part))
        print(
            f"{family:8} a token: stock {later[0] * 1e6:.1f} µs, fasttok {later[1] * 1e6:.1f} µs"
            f" ({later[0] / later[1]:.1f}x); the first: {first[0] * 1e3:.1f} ms, {first[1] * 1e3:.1f} ms"
        )
