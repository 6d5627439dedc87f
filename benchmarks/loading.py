"""Times loading beside stock, and measures the memory that stays. Each load gets a fresh process.

python benchmarks/loading.py TOKENIZER_JSON...
"""

import subprocess
import sys
from pathlib import Path

LOAD = """
import sys, time, tokenizers, vllm_fasttok.core.tokenizer as ours
start = time.process_time()
kept = {"stock": tokenizers, "ours": ours}[sys.argv[1]].Tokenizer.from_file(sys.argv[2])
seconds = time.process_time() - start
kept.encode("A first call makes the word cache.")
print(seconds, open("/proc/self/status").read().split("VmRSS:")[1].split()[0])
"""


def load(library, path):
    """The best of three: seconds, and kB resident."""
    runs = [subprocess.check_output([sys.executable, "-c", LOAD, library, path]).split() for _ in range(3)]
    return min((float(seconds), int(resident)) for seconds, resident in runs)


if __name__ == "__main__":
    print("| tokenizer | stock s | fasttok s | ratio | MB beside stock |\n" + "|---" * 5 + "|")
    for path in sys.argv[1:]:
        (stock, stock_kb), (ours, ours_kb) = load("stock", path), load("ours", path)
        cells = f"{stock:.2f} | {ours:.2f} | {ours / stock:.1f} | {(ours_kb - stock_kb) / 1e3:.0f}"
        print(f"| {Path(path).parent.name} | {cells} |", flush=True)
