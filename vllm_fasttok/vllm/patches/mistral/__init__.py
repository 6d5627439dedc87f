"""Mistral's models, whose chats vLLM renders with mistral_common and not with a template."""
