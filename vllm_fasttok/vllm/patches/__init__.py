"""Every place where the plugin replaces or relies on a part of vLLM. table.py lists them."""
