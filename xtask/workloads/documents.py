"""python3 documents.py SECONDS: serialises, searches and sorts a document, over and over."""

import json
import re
import sys
import time


def work(size: int) -> int:
    rows = [{"id": index, "name": f"row {index * 7919 % size}"} for index in range(size)]
    text = json.dumps(rows)
    names = sorted(str(row["name"]) for row in json.loads(text))
    return len(re.findall(r"row \d+5", text)) + len(set(names))


end = time.monotonic() + float(sys.argv[1])
while time.monotonic() < end:
    work(2000)
