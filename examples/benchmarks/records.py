"""Accuracy, convergence and certificates on the public records: python records.py FOLDER [--noise output]

FOLDER holds the records and a `records.json` with their columns, orders and the best peers' scores. Each model is
trained on the first 60% of the rows at default settings, run over the whole record, and scored on the rest.
"""

import argparse
import time
import warnings

from systems import public_records

import bayes_sysid as bs


def of_the_map(post: bs.Posterior, horizon: int) -> str:
    began = time.perf_counter()
    found = bs.certify(post, estimate="map", horizon=horizon)
    seconds, numbers = (
        time.perf_counter() - began,
        (found.empirical, found.bound, *[*found.baselines.values()][:2]),
    )
    verdict = "informative" if found.informative else "vacuous" if found.vacuous else "not informative"
    verdict += ", feedback" if found.warnings else ""
    sizes = ", ".join(f"{size:.3g}" for size in found.rmse)
    return " | ".join(
        [*(f"{n:.3g}" for n in numbers), verdict, sizes, f"{found.fit_percent:.1f}", f"{seconds:.1f}"]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--noise", choices=["innovation", "output"], default="innovation")
    parser.add_argument("--only", nargs="+", help="names of records")
    parser.add_argument("--draws", type=int, help="for a quick run: the MAP does not depend on it")
    args = parser.parse_args()
    warnings.simplefilter("ignore", bs.SysIdWarning)
    task = "one_step" if args.noise == "innovation" else "simulation"
    print(
        f"| record | {task} fit of the MAP | best peer | R-hat | ESS | converged | seconds | bound / loss |"
    )
    lines = ["\n| record | steps | loss | bound | mean | last sample | verdict | RMS error | fit | seconds |"]
    for entry, data in public_records(args.folder):
        if args.only and entry["name"] not in args.only:
            continue
        train, began = data.split(0.6)[0], time.perf_counter()
        post = bs.fit(
            bs.StateSpace(entry["order"], args.noise, entry["feedthrough"]), train, draws=args.draws
        )
        seconds, checks, verdict = time.perf_counter() - began, post.diagnostics, ""
        fit = getattr(bs.compare(post, data, start=len(train)), task)["map"].mean()
        if args.noise == "innovation":
            drawn = bs.certify(post)
            verdict = f"{drawn.bound / drawn.empirical:.2f}{'' if drawn.informative else ', not informative'}"
            lines += [f"| {entry['name']} | {horizon} | {of_the_map(post, horizon)} |" for horizon in (1, 10)]
        print(
            f"| {entry['name']} | {fit:.2f} | {entry[f'best_peer_{task}']['fit']} | {checks.r_hat:.3f} | "
            f"{checks.ess:.0f} | {'yes' if checks.converged else 'no'} | {seconds:.0f} | {verdict} |",
            flush=True,
        )
    if args.noise == "innovation":
        print("\n".join(lines))


if __name__ == "__main__":
    main()
