"""Print a Markdown table of kernlin's speed beside its peers': ``make bench ARGS="..."``."""

import argparse
import importlib
import re
import sys

import numpy as np
from threadpoolctl import threadpool_info

from tests.benchmarks.harness import BARE, OURS, gemm_rate, run

SUITES = ["solvers", "tuning", "networks", "comparison"]
HEADER = (
    "Job",
    "kernlin",
    "Fastest peer",
    "Ratio",
    "Target",
    "Peak GB",
    "gemm",
    "Over bare calls",
    "Gap",
    "Other peers",
)


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{1000 * seconds:.3g} ms"


def measure(module, index, case, rate, with_peers):
    """The cells of one row, and whether the answers agree."""
    ours = run(module, index, OURS)
    if isinstance(ours, str):
        return [case.name, ours], False
    agreeing, others, ran = [], [], False
    for name in case.peers if with_peers else ():
        peer = run(module, index, name)
        if isinstance(peer, str):
            others.append(f"{name}: {peer}")
            continue
        ran = True
        gap = np.abs(ours.answer - peer.answer).max() / np.abs(peer.answer).max()
        if case.errors:
            gap = max(ours.answer / peer.answer - 1, 0)
            name += f" (error {peer.answer:.4g}; ours {ours.answer:.4g})"
        if gap <= case.tolerance:
            agreeing.append((peer.seconds, name, peer.peak_bytes, gap))
        else:
            others.append(f"{name} {duration(peer.seconds)}, off by {gap:.0e}")
    share = f"{case.flops / ours.seconds / rate:.0%}" if case.flops else ""
    bare = run(module, index, BARE).seconds if case.bare else 0
    over_bare = f"{ours.seconds / bare:.2f}× {duration(bare)}" if bare else ""
    memory = f"{ours.peak_bytes / 1e9:.2f}"
    if not agreeing:
        return [
            case.name,
            duration(ours.seconds),
            "",
            "",
            "",
            memory,
            share,
            over_bare,
            "",
            "; ".join(others),
        ], not ran
    (seconds, name, peak, gap), *slower = sorted(agreeing)
    ratio = seconds / ours.seconds
    target = f"{case.target:g}×" + (" missed" if ratio < case.target else "") if case.target else ""
    others = [f"{name} {duration(seconds)}" for seconds, name, *_ in slower] + others
    times = [duration(ours.seconds), f"{name} {duration(seconds)}", f"{ratio:.2f}×", target]
    return [
        case.name,
        *times,
        f"{memory} / {peak / 1e9:.2f}",
        share,
        over_bare,
        f"{gap:.0e}",
        "; ".join(others),
    ], True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=SUITES, help=f"of {', '.join(SUITES)}")
    parser.add_argument("-k", default="", help="only jobs whose name matches this pattern")
    parser.add_argument("--tag", default="", choices=["gpu", "large"], help="these jobs instead")
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    options = parser.parse_args()

    rate = gemm_rate()
    blas = next(library for library in threadpool_info() if library["user_api"] == "blas")
    print(
        f"{blas['internal_api']} {blas['version']}, {blas.get('architecture')} kernel, "
        f"{blas['num_threads']} threads, float64 gemm at {rate / 1e9:.0f} GFLOP/s\n"
    )
    print("|", " | ".join(HEADER), "|\n" + "|---" * len(HEADER) + "|")
    failed = []
    for module in (f"tests.benchmarks.{suite}" for suite in options.suites):
        for index, case in enumerate(importlib.import_module(module).CASES):
            if case.tag == options.tag and re.search(options.k, case.name):
                cells, agree = measure(module, index, case, rate, not options.alone)
                print("|", " | ".join(cells), "|", flush=True)
                failed += [] if agree else [case.name]
    if failed:
        sys.exit(f"No answer, or none that a peer agrees with: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
