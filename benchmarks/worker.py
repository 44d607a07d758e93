"""The subprocess that measures one case: `python -m benchmarks.worker CASE DATA RESULT`."""

import json
import pickle
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks import explaining, gpu_probes, held_out, probes, ranking, serving, spread_probes
from benchmarks.cases import Case, Result

PROBES: dict[str, Callable[..., Result]] = {
    "fit": probes.fit,
    "fit only": probes.fit_only,
    "checked fit": gpu_probes.fit,
    "held out": held_out.loss,
    "split": held_out.loss_on_split,
    "ranking": ranking.held_out,
    "one row": probes.one_row,
    "one record": serving.one_record,
    "start-up": probes.start_up,
    "read frame": probes.read_frame,
    "cluster": probes.cluster_fit,
    "spread time": spread_probes.time,
    "spread memory": spread_probes.memory,
    "spread traffic": spread_probes.traffic,
    "small device": spread_probes.small_device,
    "wide": probes.wide_fit,
    "shap": explaining.shap_values,
    "quantiles": explaining.quantiles,
    "permutation": explaining.permutation,
}


def main(case_json: str, data_path: str, result_path: str) -> None:
    case = Case(**json.loads(case_json))
    with open(data_path, "rb") as file:
        data = pickle.load(file)
    Path(result_path).write_text(json.dumps(PROBES[case.probe](case, data)))


if __name__ == "__main__":
    main(*sys.argv[1:])
