"""Models whose processor calls the tokenizer too, and may add tokens to it."""

import asyncio
import base64
import io

import numpy as np
import pytest
from PIL import Image

from tests.vllm.renderers import both, chat_params, core_work, outcome
from tests.vllm.servers import MULTIMODAL


def render_speech(renderer):
    audio = {"audio": (np.zeros(16_000, np.float32), 16_000)}
    prompt = {
        "encoder_prompt": {"prompt": "", "multi_modal_data": audio},
        "decoder_prompt": {"prompt": "<|startoftranscript|><|en|><|transcribe|> Hello"},
    }
    return renderer.render_cmpl([prompt])


def render_image(renderer):
    Image.new("RGB", (64, 48), "red").save(png := io.BytesIO(), "PNG")
    url = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "What is this?"}]
    return asyncio.run(renderer.render_chat_async([[{"role": "user", "content": content}]], chat_params()))


def ids_and_placeholders(kind, renderer):
    (item,) = outcome({"speech": render_speech, "image": render_image}[kind], renderer)
    parts = filter(None, (item.get("encoder_prompt"), item.get("decoder_prompt", item)))
    return [(part["prompt_token_ids"], repr(part.get("mm_placeholders"))) for part in parts]


@pytest.mark.parametrize("kind", MULTIMODAL)
def test_ids_and_placeholders_equal_stocks(kind):
    stock, fast = both(MULTIMODAL[kind])
    expected = ids_and_placeholders(kind, stock)
    with core_work() as work:
        assert ids_and_placeholders(kind, fast) == expected
    assert "PlaceholderRange" in str(expected) and work["calls"]
