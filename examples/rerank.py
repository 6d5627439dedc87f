"""Rank long documents by their first 128 tokens. Tokenizing stops there, however long they are.

vllm serve cross-encoder/ms-marco-MiniLM-L6-v2 --tokenizer-mode fasttok --host 127.0.0.1
python examples/rerank.py http://127.0.0.1:8000
"""

import sys

import httpx

OPENINGS = [
    "Berlin lies on the Spree and is Germany's largest city.",
    "Paris is the capital of France and the seat of its government.",
    "The Loire is the longest river in France.",
]


def main() -> None:
    documents = [opening + " Much more text follows." * 300 for opening in OPENINGS]
    request = {"query": "What is the capital of France?", "documents": documents, "max_tokens_per_doc": 128}
    reply = httpx.post(f"{sys.argv[1]}/rerank", json=request, timeout=600, trust_env=False)
    for result in reply.raise_for_status().json()["results"]:
        print(f"{result['relevance_score']:8.3f}  {OPENINGS[result['index']]}")


if __name__ == "__main__":
    main()
