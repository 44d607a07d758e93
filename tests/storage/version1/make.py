"""Made these files at commit b465ba7. They stand for those that users hold: never make them again.

python -m tests.storage.version1.make
"""

import json
import pickle
from pathlib import Path

from tests.storage.models import MANY_LEVELS, NAMES, fitted, outputs, table, targets, unfitted


def write(name, model, X):
    folder = Path(__file__).parent
    model.save(folder / f"{name}.safetensors")
    (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
    expected = {"predict": model.predict(X).tolist(), "outputs": outputs(model, X).tolist()}
    (folder / f"{name}.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    for name in NAMES:
        write(name, fitted(name), table(120)[80:])
    for name in MANY_LEVELS:
        model, X = unfitted(name), table(900, n_shops=300)
        write(f"{name}-many-levels", model.fit(X, targets(model, X)), table(120, n_shops=310)[80:])
