"""Times torch_multinomial beside its peers, and writes JSON, a table and a plot."""

import argparse
import contextlib
import json
from pathlib import Path

import torch
from tqdm import tqdm

from . import report
from .case import Case, Setup, Unavailable
from .grid import heat_map
from .measure import measure
from .rehearsal import stand_in_for_cuda
from .suites import SUITES


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmark", description=__doc__)
    parser.add_argument(
        "--device",
        choices=["cpu", "cuda", "rehearsal"],
        default="cpu",
        help="a rehearsal runs the code for cuda on tiny CPU tensors",
    )
    parser.add_argument(
        "--suites",
        nargs="+",
        choices=list(SUITES),
        default=[name for name in SUITES if name != "headline"],
    )
    parser.add_argument("--match", default="", help="run only the cases with this in their label")
    parser.add_argument("--seconds", type=float, default=0.02, help="the length of a timed round")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--output", type=Path, default=Path("benchmark-results"))
    parser.add_argument(
        "--resume", action="store_true", help="keep the cases that the output already has"
    )
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU, and torch sees none")

    is_rehearsal = arguments.device == "rehearsal"
    device = torch.device("cpu" if is_rehearsal else arguments.device)
    setup = Setup(device, arguments.model, arguments.output, is_rehearsal)
    cases = [
        (name, case)
        for name in arguments.suites
        for case in SUITES[name](setup)
        if arguments.match in case.label
    ]
    if not cases:
        parser.error(f"no case in {arguments.suites} matches {arguments.match!r} on this device")
    with stand_in_for_cuda() if is_rehearsal else contextlib.nullcontext():
        run(setup, cases, arguments.seconds, setup.folder / arguments.device, arguments.resume)


def run(
    setup: Setup, cases: list[tuple[str, Case]], seconds: float, stem: Path, resumes: bool
) -> None:
    setup.folder.mkdir(parents=True, exist_ok=True)
    machine = report.describe_machine(setup)
    suites: dict[str, list[report.Result]] = {}
    if resumes and stem.with_suffix(".json").exists():
        suites = json.loads(stem.with_suffix(".json").read_text())["suites"]
        done = {(name, result["label"]) for name, results in suites.items() for result in results}
        cases = [(name, case) for name, case in cases if (name, case.label) not in done]
    for name, case in (progress := tqdm(cases, unit="case", disable=None)):
        progress.set_description(f"{name}: {case.label}")
        try:
            result = measure(setup, case, seconds)
        except Unavailable as reason:
            result = {"label": case.label, "skipped": str(reason)}
        suites.setdefault(name, []).append(result)
        # After every case, so that an interrupted run keeps what it measured.
        stem.with_suffix(".md").write_text(report.document(machine, suites), encoding="utf-8")
        stem.with_suffix(".json").write_text(
            json.dumps({"machine": machine, "suites": suites}, indent=1)
        )
    report.plot(machine, next(iter(suites.values())), stem.with_suffix(".png"))
    if "grid" in suites:
        heat_map(report.caption(machine), suites["grid"], stem.with_name(f"{stem.name}-grid.png"))
    print(report.document(machine, suites))
    print(f"Wrote {stem}.json, .md and .png")


if __name__ == "__main__":
    main()
