"""The layer that stands in front of a renderer, stock's or ours.

`render_messages` marks the chat and lets the renderer make its text. `tokenize_prompts` takes the marks out
again, and gives the prompt its ids if it had typed tokens. Any other prompt goes on as usual.
"""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import compress
from operator import is_not
from typing import Any

from vllm.config import VllmConfig
from vllm.exceptions import VLLMValidationError
from vllm.renderers import BaseRenderer, ChatParams, TokenizeParams

from vllm_fasttok.chat.guard import Refused
from vllm_fasttok.chat.guard.chats import check_roles, map_strings, mark_arguments, mark_messages
from vllm_fasttok.chat.guard.encoding import Guard
from vllm_fasttok.chat.guard.marks import Marks, new_number
from vllm_fasttok.core.scope import within
from vllm_fasttok.vllm.guard.prompts import CUT, MARKED, Prompt, check_after_media, with_ids, without_marks
from vllm_fasttok.vllm.guard.templates import Guards
from vllm_fasttok.vllm.request import current_request

# The key under which a request's parameters hold the number of its marks. A live check repeats the request
# with the same, since a template that sorts or cuts marked strings could otherwise give it another prompt.
_NUMBER = "fasttok_marks"


class GuardedRenderer(BaseRenderer):
    """All that a model needs whose library encodes each of a chat's texts by itself, as Mistral's does."""

    def validate_request_chat_template(self) -> None:
        """Whoever writes the template writes the control tokens. See side_doors.py."""
        raise VLLMValidationError(
            "This server refuses a request's own chat template, since FASTTOK_SANITIZE=1 is set.",
            parameter="chat_template",
        )

    def render_messages(self, messages: Any, params: ChatParams) -> tuple[Any, Prompt]:
        with _refusing():
            check_roles(messages)
        return super().render_messages(messages, params)

    async def render_messages_async(self, messages: Any, params: ChatParams) -> tuple[Any, Prompt]:
        with _refusing():
            check_roles(messages)
        return await super().render_messages_async(messages, params)


class MarkingRenderer(BaseRenderer):
    """Stands behind GuardedRenderer, for a model whose chats become one text."""

    def __init__(self, config: VllmConfig, tokenizer: Any) -> None:
        super().__init__(config, tokenizer)
        self._guards = Guards(self)

    def render_chat(self, conversations: Any, chat_params: ChatParams, *args: Any, **kwargs: Any) -> Any:
        return super().render_chat(conversations, _with_number(chat_params), *args, **kwargs)

    async def render_chat_async(
        self, conversations: Any, chat_params: ChatParams, *args: Any, **kwargs: Any
    ) -> Any:
        return await super().render_chat_async(conversations, _with_number(chat_params), *args, **kwargs)

    def render_messages(self, messages: Any, params: ChatParams) -> tuple[Any, Prompt]:
        chat = self._mark(messages, params)
        with chat.rendering():
            return chat.finish(*super().render_messages(chat.messages, chat.params))

    async def render_messages_async(self, messages: Any, params: ChatParams) -> tuple[Any, Prompt]:
        chat = self._mark(messages, params)
        with chat.rendering(has_pool=getattr(self, "hand_over", None) is not None):
            return chat.finish(*await super().render_messages_async(chat.messages, chat.params))

    def tokenize_prompts(self, prompts: Sequence[Prompt], params: TokenizeParams) -> Any:
        prompts = [without_marks(prompt, params) for prompt in prompts]
        return super().tokenize_prompts(self._with_ids(prompts, params), params)

    async def tokenize_prompts_async(self, prompts: Sequence[Prompt], params: TokenizeParams) -> Any:
        prompts = [without_marks(prompt, params) for prompt in prompts]
        if any(CUT in prompt for prompt in prompts):
            loop = asyncio.get_running_loop()
            prompts = await loop.run_in_executor(self._executor, self._with_ids, prompts, params)
        return await super().tokenize_prompts_async(prompts, params)

    def process_for_engine(self, prompt: Prompt, *args: Any, **kwargs: Any) -> Any:
        return check_after_media(prompt, super().process_for_engine(prompt, *args, **kwargs))

    async def process_for_engine_async(self, prompt: Prompt, *args: Any, **kwargs: Any) -> Any:
        return check_after_media(prompt, await super().process_for_engine_async(prompt, *args, **kwargs))

    def _mark(self, messages: Any, params: ChatParams) -> "_MarkedChat":
        with _refusing():
            return _MarkedChat(self._guards.for_chat(params), messages, params)

    def _with_ids(self, prompts: Sequence[Prompt], params: TokenizeParams) -> Sequence[Prompt]:
        with _refusing():
            return [with_ids(prompt, params, self.tokenizer) for prompt in prompts]


class _MarkedChat:
    """What the renderer is given in place of a request's messages and parameters."""

    def __init__(self, guard: Guard, messages: Any, params: ChatParams) -> None:
        arguments = dict(params.chat_template_kwargs)
        self._guard, self._given = guard, messages
        self._marks = Marks(guard.finder, arguments.pop(_NUMBER, None))
        self.messages = mark_messages(list(messages), self._marks)
        arguments = mark_arguments(arguments, self._marks)
        self._plain_text: str | None = None  # the prompt, once it has turned out to have no typed token
        self._is_marked = self._marks.count > 0 or guard.has_disguises
        if self._is_marked:
            arguments["tokenize"] = False
        self.params = replace(params, chat_template_kwargs=arguments)

    @contextmanager
    def rendering(self, has_pool: bool = False) -> Iterator[None]:
        """Keeps marked text from being encoded, and so out of the caches; and marks out of errors."""
        request = current_request() if self._is_marked else None
        if request and (has_pool or self._guard.has_disguises):  # an actor has no guard to ask
            request = replace(request, encode_kwargs=None)
        elif request:
            request = replace(request, unmark=self._unmark)
        try:
            with within(request) if request else nullcontext():
                yield
        except Exception as error:
            if self._marks.count:
                error.args = map_strings(error.args, self._marks.remove_from)
            raise

    def _unmark(self, rendered: str) -> str | None:
        """Most marked chats have only a harmless fragment. This saves them a second trip to a thread."""
        first, *others = self._marks.pieces(rendered)
        self._plain_text = None if others else first.text
        return self._plain_text

    def finish(self, conversation: Any, prompt: Prompt) -> tuple[Any, Prompt]:
        """vLLM may echo the conversation, so it loses its marks. The prompt keeps them for now."""
        if not self._is_marked:
            return conversation, prompt
        if self._plain_text is not None and "prompt_token_ids" in prompt:
            prompt = {**prompt, "prompt": self._plain_text}
        elif "prompt_token_ids" not in prompt and isinstance(prompt.get("prompt"), str):
            prompt = {**prompt, MARKED: (self._guard, self._marks)}
        else:
            raise VLLMValidationError(
                "With FASTTOK_SANITIZE=1, a chat with prompt_embeds may have no control tokens in its text.",
                parameter="messages",
            )
        unmarked, numbers = list(conversation), range(len(conversation))
        is_parallel = len(conversation) == len(self.messages)
        for number in compress(numbers, map(is_not, self.messages, self._given)) if is_parallel else numbers:
            unmarked[number] = map_strings(conversation[number], self._marks.remove_from)
        return unmarked, prompt


def _with_number(params: ChatParams) -> ChatParams:
    return replace(params, chat_template_kwargs={**params.chat_template_kwargs, _NUMBER: new_number()})


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        raise VLLMValidationError(str(refusal), parameter="messages") from None
    except RecursionError:
        raise VLLMValidationError("The chat is nested too deeply.", parameter="messages") from None
