"""Made these files, which stand for those that users hold: never make them again.

python -m tests.storage.version1.make
"""

import json
from pathlib import Path

from tests.storage.models import NAMES, fitted, outputs, table

if __name__ == "__main__":
    folder, X = Path(__file__).parent, table(120)[80:]
    for name in NAMES:
        model = fitted(name)
        model.save(folder / f"{name}.safetensors")
        expected = {"predict": model.predict(X).tolist(), "outputs": outputs(model, X).tolist()}
        (folder / f"{name}.json").write_text(json.dumps(expected) + "\n")
