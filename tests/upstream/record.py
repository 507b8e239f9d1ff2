"""Records what cuda-python answers on a GPU, which `test_answers.py` compares cupria with.

    python tests/upstream/record.py [--output FILE]

The stored answers are an H200's, with the versions in `requirements/dev.txt`. Record again after
changing a table.
"""

import argparse
import json
import lzma
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cases import ANSWERS, TOPICS
from runner import outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=ANSWERS)
    output = parser.parse_args().output
    with ThreadPoolExecutor(len(TOPICS)) as pool:
        found = dict(zip(TOPICS, pool.map(lambda topic: outcomes("cuda", topic), TOPICS), strict=True))
    answers = {topic: {code: each.answer for code, each in found[topic].items()} for topic in TOPICS}
    output.write_bytes(lzma.compress(json.dumps(answers, indent=0).encode()))


if __name__ == "__main__":
    main()
