"""Made these files at commit 586bfef. They stand for those that users hold: never make them again.

python -m tests.storage.version2.make
"""

import json
import pickle
from pathlib import Path

from tests.storage.version2.cases import PARAMETERS, answers, arguments, estimator

if __name__ == "__main__":
    folder = Path(__file__).parent
    for name in PARAMETERS:
        model = estimator(name).fit(**arguments(name))
        model.save(folder / f"{name}.safetensors")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
        (folder / f"{name}.json").write_text(json.dumps(answers(name, model)) + "\n")
