"""vLLM's real render server inside this process, so that a test can watch the core while it serves."""

import asyncio
import json
import os
import time
from unittest.mock import patch

import httpx
from vllm import AsyncEngineArgs
from vllm.config import VllmConfig
from vllm.entrypoints.launchers.app import build_app
from vllm.entrypoints.launchers.render.app_state import init_render_app_state
from vllm.plugins import load_general_plugins
from vllm.utils.argparse_utils import FlexibleArgumentParser

from tests.vllm.servers import JSON, Replies
from vllm_fasttok.vllm.patches.patch import find

load_general_plugins()

make_arg_parser = find(
    "vllm.entrypoints.common.cli_args:make_arg_parser|vllm.entrypoints.launchers.cli_args:make_arg_parser"
)


def parse_flags(*flags):
    return make_arg_parser(FlexibleArgumentParser()).parse_args(flags)


class App(Replies):
    """Its live checks are off unless FASTTOK_VERIFY is set, since the counts are the whole process's."""

    def __init__(self, model, mode, *flags):
        common = ("--dtype", "float32", "--renderer-num-workers", "1")
        args = parse_flags("--model", model, "--tokenizer-mode", mode, *common, *flags)
        config = VllmConfig(model_config=AsyncEngineArgs.from_cli_args(args).create_model_config())
        self.app = build_app(args, ("render",))
        with patch.dict(os.environ, FASTTOK_VERIFY=os.environ.get("FASTTOK_VERIFY", "0")):
            asyncio.run(init_render_app_state(config, self.app.state, args))
        self.renderer = self.app.state.online_renderer.renderer
        check = getattr(self.renderer, "live_check", None)
        while check and check._budget._samples:  # vLLM renders a few requests of its own, for its fingerprint
            time.sleep(0.01)

    def post(self, path, body):
        async def send():
            transport = httpx.ASGITransport(self.app, raise_app_exceptions=False)
            async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
                content = body if isinstance(body, bytes) else json.dumps(body)
                return await client.post(path, content=content, headers=JSON)

        return asyncio.run(send())
