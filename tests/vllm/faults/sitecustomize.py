"""Plants the fault that PLANTED_FAULT names in each process of a server with this folder on PYTHONPATH.

No probe at start-up sees either.
"""

import os


def exchange_two_ids():
    from vllm_fasttok.core import loading

    compile_pipeline = loading.compile_pipeline

    def compile_wrongly(config, *args):
        vocab = config["model"]["vocab"]
        if "Ġelephant" in vocab:
            vocab["Ġelephant"], vocab["Ġbutterfly"] = vocab["Ġbutterfly"], vocab["Ġelephant"]
        return compile_pipeline(config, *args)

    loading.compile_pipeline = compile_wrongly


def drop_a_letter():
    from vllm_fasttok.chat.templates import Template

    text = Template.text
    Template.text = lambda *args: text(*args).replace("xylophones", "xylophone")


{"tables": exchange_two_ids, "template": drop_a_letter}[os.environ["PLANTED_FAULT"]]()
