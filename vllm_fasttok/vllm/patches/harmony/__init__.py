"""gpt-oss, whose chats vLLM renders with the Harmony library and not with a template."""
