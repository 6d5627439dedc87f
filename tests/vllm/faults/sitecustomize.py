"""Plants the fault that PLANTED_FAULT names in each process of a server with this folder on PYTHONPATH.

No probe at start-up sees either.
"""

import os


def exchange_two_ids():
    import numpy as np

    from vllm_fasttok.core import loading

    compile_pipeline = loading.compile_pipeline

    def compile_wrongly(config, *args):
        vocab = config["model"]["vocab"]
        ids = [*vocab.ids_of(["Ġelephant", "Ġbutterfly"]).values()]
        if len(ids) == 2:
            order = np.arange(len(vocab.tokens.offsets) - 1)
            order[ids] = ids[::-1]
            config["model"]["vocab"] = type(vocab)(vocab.tokens.pick(order), vocab.holes)
        return compile_pipeline(config, *args)

    loading.compile_pipeline = compile_wrongly


def drop_a_letter():
    from vllm_fasttok.chat.templates import Template

    text = Template.text
    Template.text = lambda *args: text(*args).replace("xylophones", "xylophone")


{"tables": exchange_two_ids, "template": drop_a_letter}[os.environ["PLANTED_FAULT"]]()
