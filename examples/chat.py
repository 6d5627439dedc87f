"""Send a chat to a vLLM server in fasttok mode, and compare the time of tokenizing it with stock's.

vllm serve HuggingFaceTB/SmolLM2-135M-Instruct --tokenizer-mode fasttok --host 127.0.0.1
python examples/chat.py http://127.0.0.1:8000
"""

import re
import sys
import time
import zipfile

import httpx
import transformers

import vllm_fasttok


def time_to_encode(tokenizer, text: str) -> tuple[float, list[int]]:
    tokenizer("The first call does one-off work.")
    start = time.perf_counter()
    ids = tokenizer(text, add_special_tokens=False)["input_ids"]
    return time.perf_counter() - start, ids


def main() -> None:
    server = httpx.Client(base_url=sys.argv[1], timeout=600, trust_env=False)
    model = server.get("/v1/models").raise_for_status().json()["data"][0]["root"]
    with open(zipfile.__file__, encoding="utf-8") as source:
        question = f"{source.read(3000)}\n\nIn one sentence, what is this Python module for?"
    messages = [{"role": "user", "content": question}]

    request = {"messages": messages, "temperature": 0, "max_tokens": 40, "return_token_ids": True}
    reply = server.post("/v1/chat/completions", json=request).raise_for_status().json()
    print("Asked what the start of Python's zipfile module is for, the model said:")
    print(f"    {reply['choices'][0]['message']['content']}")
    (tokens,) = re.findall(r"^fasttok_tokens_total (\S+)", server.get("/metrics").text, re.MULTILINE)
    print(f"The core has produced {float(tokens):.0f} tokens in the server.")

    stock = transformers.AutoTokenizer.from_pretrained(model)
    prompt = stock.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    stock_seconds, stock_ids = time_to_encode(stock, prompt)
    seconds, ids = time_to_encode(vllm_fasttok.accelerate(stock), prompt)
    assert ids == stock_ids == reply["prompt_token_ids"]
    print(
        f"The same {len(ids)} ids take stock {stock_seconds * 1e6:.0f} µs and fasttok {seconds * 1e6:.0f} µs:"
    )
    print(f"    {stock_seconds / seconds:.0f} times faster")


if __name__ == "__main__":
    main()
