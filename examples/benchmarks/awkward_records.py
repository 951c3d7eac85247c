"""Every family on records that are extreme or degenerate: python awkward_records.py

Each is fitted, scored, certified, saved and loaded. It must be refused with a `DataError`, or give no NaN.
"""

import tempfile
import traceback
import warnings

import numpy as np
from scipy import signal

import bayes_sysid as bs

U, E = np.random.default_rng(0).normal(size=(2, 300))
CLEAN = signal.lfilter([0, 1, 0.5], [1, -1.4, 0.6125], U)
Y = CLEAN + 0.3 * E
RECORDS = {
    "huge output, tiny input": (1e150 * Y, 1e-150 * U),
    "tiny output, huge input": (1e-150 * Y, 1e150 * U),
    "a level of 1e12": (Y + 1e12, U - 1e12),
    "no noise": (CLEAN, U),
    "output equals input": (U, U),
    "no dynamics": (E, U),
    "a ramp": (np.arange(300.0), U),
    "a spike of 1e9": (Y + 1e9 * (np.arange(300) == 150), U),
    "growth by 1e6": (signal.lfilter([0, 1], [1, -1.05], U), U),
    "two levels only": (np.sign(Y), np.sign(U)),
    "one input sample": (Y, 1.0 * (np.arange(300) == 299)),
    "constant output": (np.ones(300), U),
    "a duplicated input": (Y, np.c_[U, 2 * U]),
    "24 rows": (Y[:24], U[:24]),
}
STRUCTURES = [
    bs.StateSpace(2),
    bs.StateSpace(2, "output"),
    bs.FIR(20),
    bs.ARX(2, 2),
    bs.ARMAX(2, 2, 1),
    bs.BoxJenkins(2, 1, 1, 2),
    bs.KernelRegression(na=1, nb=1, lead_in=0.2),
]


def outcome(structure: object, data: bs.Data) -> str:
    try:
        post = bs.fit(structure, data, chains=2, draws=30)
    except bs.DataError:
        return "refused"
    try:
        with tempfile.TemporaryDirectory() as folder:
            bs.save(post, f"{folder}/fit.nc")
            post = bs.load(f"{folder}/fit.nc")
        band = bs.predict(post, data)
        results = [post.map().predict(data), post.mep().predict(data), band.lower, band.upper]
        results += bs.compare(post, data, start=4).one_step.values()
        results += [certificate.bound for certificate in bs.certify_all(post).certificates.values()]
    except Exception:
        return traceback.format_exc(-2)
    return "NaN" if any(np.isnan(result).any() for result in results) else "sound"


if __name__ == "__main__":
    warnings.simplefilter("ignore", bs.SysIdWarning)
    faults = 0
    for structure in STRUCTURES:
        found = {name: outcome(structure, bs.Data(*signals)) for name, signals in RECORDS.items()}
        others = {name: result for name, result in found.items() if result != "sound"}
        faults += sum(result != "refused" for result in others.values())
        print(f"{structure}: {len(found) - len(others)} sound", flush=True)
        print(*(f"  {name}: {result}" for name, result in others.items()), sep="\n", flush=True)
    raise SystemExit(faults)
