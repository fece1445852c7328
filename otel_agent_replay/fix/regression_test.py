"""Makes a pull request's regression test, whose bundle has the fix's outcome as the accepted one."""

import json
import os
import shutil
from dataclasses import dataclass, replace

from ..admin.backend import audit_export
from ..attempts.runtimes import portable_word
from ..attempts.target import ReplayTarget, find
from ..backend.loader import is_file, load
from ..edits.git import Git
from ..errors import AgentReplayError
from ..export.regression import command_of, is_exported_test, source_of_test
from ..export.run_files import export
from ..model.verdict import VerdictKind
from ..verify import acceptance
from ..verify.gate import CheckedRun
from ..verify.options import VerifyOptions
from ..wire import bundle
from ..wire.files import save_file
from .candidate import Changes, as_bytes, read_file


def repeated_flags(options: VerifyOptions, folder: str) -> list[str]:
    """Return the flags that a later `verify` in `folder` needs in order to give the code the same inputs."""
    live = options.live
    fresh = [os.path.relpath(os.path.join(options.folder, path), folder) for path in options.fresh]
    values = {
        "--fresh": fresh,
        "--env": [f"{name}={value}" for name, value in live.variables.items()],
        "--stub-tool": [f"{name}={json.dumps(result)}" for name, result in live.stubs.items()],
        "--run-tool": live.run_tools,
        "--timeout": [f"{live.timeout:g}"] if live.timeout else [],
    }
    flags = ["--same-answers"] * options.same_answers + ["--with-earlier"] * options.with_earlier
    return flags + [word for flag, given in values.items() for value in given for word in (flag, value)]


@dataclass(slots=True)
class MadeTest:
    """A regression test, ready to commit."""

    files: Changes
    bundle: str  # a copy of its bundle, in a scratch folder
    needs_cleared: bool  # the fix could not finish offline, so there is no outcome to hold it to


class RegressionTest:
    """Plans the test of one run. The constructor raises if there can be none, before a fixer is paid for."""

    def __init__(self, name: str, target: ReplayTarget, folder: str, options: VerifyOptions) -> None:
        self._name, self._folder, self._options = name, folder, options
        self.command = [portable_word(word, folder) for word in options.command] or command_of(target)
        if not self.command:
            raise AgentReplayError(
                f"--pr adds a regression test, and {target.run.id} does not say how to start the agent "
                "with one command. Add one at the end, as in: -- python agent.py"
            )
        self.flags = repeated_flags(options, folder)
        # A bundle that git tracks is a test already, so it only gains the outcome.
        real = os.path.realpath(name)
        self.is_new = not (is_file(name) and real in Git(os.path.realpath(folder)).files())
        tests = next((each for each in ("tests", "test") if os.path.isdir(f"{folder}/{each}")), "tests")
        self.path = os.path.join(folder, tests, f"test_{target.run.id}.py") if self.is_new else real
        if self.is_new and (source := read_file(self.path)) and not is_exported_test(source):
            raise AgentReplayError(f"--pr would replace {self.path}, which is not an exported test. Move it.")

    def make(self, checked: CheckedRun, scratch: str) -> MadeTest:
        """Return the test of a verified fix. Neither the stored run nor the user's bundle is changed."""
        assert checked.verdict
        needs_cleared = checked.verdict.verdict != VerdictKind.PASSED and not checked.offer
        copy, with_earlier = os.path.join(scratch, f"run{bundle.SUFFIX}"), self._options.with_earlier
        is_bundle = is_file(self._name) and bundle.is_bundle(self._name)
        if is_bundle:
            shutil.copyfile(self._name, copy)
        else:
            loaded = load(self._name)
            audit_export(self._name, loaded.trace_id, "bundle")
            save_file(copy, [bundle.encode(loaded.bundle(with_earlier=with_earlier, with_hosted=True))])
        if checked.offer:
            acceptance.save(copy, checked.offer, replace(checked.verdict))
        if not self.is_new:
            return MadeTest({self.path: read_file(copy)}, copy, needs_cleared)
        # It is exported last, so that the secrets which an export removes also leave the outcome.
        export(copy, copy, "bundle", with_earlier=with_earlier, encrypt=bool(bundle.read(copy).key))
        source = source_of_test(
            find(copy), self.path, self.command, self._folder, self.flags, accept_cleared=needs_cleared
        )
        files: Changes = {self.path.removesuffix(".py") + bundle.SUFFIX: read_file(copy)}
        return MadeTest(files | {self.path: as_bytes(source)}, copy, needs_cleared)
