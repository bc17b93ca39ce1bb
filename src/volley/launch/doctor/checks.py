"""Runs every check, and prints what each found."""

import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence

from volley.common.errors import RunError
from volley.launch.doctor import Finding, machine, probes, shadows

_TIMEOUT_SECONDS = 300  # TensorFlow can take minutes to import from a network file system
# As for the `volley` command, the current folder is not searched for modules.
_CHILD = (
    "import sys; sys.path = [p for p in sys.path if p]; "
    f"from {probes.__name__} import main; main(int(sys.argv[1]), sys.argv[2:])"
)


def run_checks(as_json: bool) -> None:
    findings = []
    in_child = probe(list(probes.PROBES))
    for finding in itertools.chain(machine.findings(), shadows.findings(), in_child):
        findings.append(finding)
        if not as_json:
            print(f"{finding.result:<8} {finding.check:<11} {finding.detail}", flush=True)
            if finding.fix:
                print(f"{'':<20} Fix: {finding.fix}", flush=True)
    failed = list(dict.fromkeys(each.check for each in findings if each.result == "failure"))
    if as_json:
        print(json.dumps({"ok": not failed, "checks": [each._asdict() for each in findings]}))
    if failed:
        raise RunError(f"these checks failed: {', '.join(failed)}")


def probe(names: Sequence[str], seconds: float = _TIMEOUT_SECONDS) -> Iterator[Finding]:
    """One child runs the probes in turn. After a failure, a new one takes over the rest."""
    while names:
        findings = _run_in_child(names, seconds)
        yield from findings
        last = findings[-1]
        names = names[names.index(last.check) + 1 :]
        skipped = [name for name in names if probes.PROBES[name].needs == last.check]
        yield from (Finding(name, "skipped", f"needs {last.check}") for name in skipped)
        names = [name for name in names if name not in skipped]


def _run_in_child(names: Sequence[str], seconds: float) -> list[Finding]:
    # The results have a file of their own, because a library may print anything.
    with tempfile.TemporaryFile() as results, tempfile.TemporaryFile() as output:
        command = [sys.executable, "-c", _CHILD, str(results.fileno()), *names]
        try:
            code = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[results.fileno()],
                timeout=seconds,
            ).returncode
            ending = f"crashed ({signal.strsignal(-code)})" if code < 0 else f"exited ({code})"
        except subprocess.TimeoutExpired:
            ending = f"gave no answer in {seconds:g} s"
        results.seek(0)
        findings = [Finding(*json.loads(line)) for line in results]
        output.seek(max(output.seek(0, os.SEEK_END) - 300, 0))
        last_line = output.read().decode(errors="replace").strip().splitlines()[-1:]
    if len(findings) < len(names) and all(each.result != "failure" for each in findings):
        name = names[len(findings)]
        detail = ": ".join([ending, *last_line])
        findings.append(Finding(name, "failure", detail, probes.PROBES[name].fix))
    return findings
