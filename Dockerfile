# vLLM's own image with the plugin installed. That image has a C compiler, so this machine needs none.
#   docker build -t vllm-fasttok .
#   docker run --gpus all --ipc host -p 127.0.0.1:8000:8000 vllm-fasttok MODEL --tokenizer-mode fasttok
ARG VLLM_IMAGE=vllm/vllm-openai:v0.36.0
FROM ${VLLM_IMAGE}

RUN --mount=type=bind,target=/src,rw \
    uv pip install --system --no-cache /src \
    && python3 /src/tests/packaging/main_job.py
