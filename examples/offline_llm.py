"""Generate with the offline LLM, which in fasttok mode encodes its list of prompts as one batch."""

from vllm import LLM, RequestOutput, SamplingParams

PROMPTS = ["The capital of France is", "def fibonacci(n):", "Water boils at"]


def main() -> tuple[LLM, list[RequestOutput]]:
    llm = LLM(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        tokenizer_mode="fasttok",
        # The rest only makes it start quickly on a CPU.
        enforce_eager=True,
        dtype="float32",
        max_model_len=512,
    )
    outputs = llm.generate(PROMPTS, SamplingParams(temperature=0, max_tokens=8))
    for output in outputs:
        print(f"{output.prompt!r} -> {output.outputs[0].text!r}")
    return llm, outputs


if __name__ == "__main__":
    main()
