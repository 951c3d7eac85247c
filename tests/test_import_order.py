"""NumPyro works whichever library is imported first."""

import subprocess
import sys


def test_a_factor_works_when_arviz_was_imported_before_the_first_fit():
    code = "import bayes_sysid as bs, arviz; bs.fit; import numpyro; numpyro.factor('loss', 1.0)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
