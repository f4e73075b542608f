"""Having Nomad parse a jobspec: the server, or the `nomad` binary when the jobspec reads files."""

import json
import os
import re
import shutil

from deployer import process
from deployer.contracts.context import Context
from deployer.errors import Invalid, Problem, Refused
from deployer.targets.nomad.client.api import Api, Rejected
from deployer.targets.nomad.model.job import Json
from deployer.targets.nomad.spec.jobspec import Jobspec

_FILE_FUNCTION = re.compile(r"(?<![\w.])(file|filebase64|fileexists|fileset|abspath|basename|dirname|pathexpand)\s*\(")
_DIAGNOSTIC = re.compile(r"[^\s:]*:(\d+),\d+(?:-[\d,]+)?: (.+)")


def parse_offline(spec: Jobspec, context: Context) -> Json | None:
    """The job, if it can be had with no server and its input includes more than its own text."""
    if spec.job or not _FILE_FUNCTION.search(spec.text) or not shutil.which("nomad"):
        return spec.job
    return _with_binary(spec, context)


def parse(spec: Jobspec, api: Api, context: Context) -> Json:
    try:
        job: Json = api.read(lambda: api.jobs.parse(spec.text))
    except Rejected as error:
        # The right to parse is checked in a namespace, which this jobspec may not have told us yet.
        if error.status == 403 and None in spec.identity.values() and shutil.which("nomad"):
            return _with_binary(spec, context)
        if "filesystem function disabled" in error.text:
            cause = f"{spec.file} reads files, which only the `nomad` binary can do, and there is none on PATH"
            raise Refused("needs-nomad-binary", cause) from None
        if error.status == 400:
            raise _invalid(spec, error.text) from None
        raise
    return job


def _with_binary(spec: Jobspec, context: Context) -> Json:
    # The text has the values already; NOMAD_VAR_* would beat them.
    cleared = [word for name in os.environ if name.startswith("NOMAD_VAR_") for word in ("-u", name)]
    argv = ["env", *cleared, "nomad", "job", "run", "-output", "-"]
    # The CLI looks for files in its working directory, and users run it from either of these.
    for folder in dict.fromkeys((spec.folder, context.sources.base)):
        done = process.capture(argv, context.clock, timeout=60, cwd=folder, stdin=spec.text)
        if done.code == 0:
            job: Json = json.loads(done.stdout)["Job"]
            return job
        if "no file exists" not in done.stderr:
            break
    raise _invalid(spec, done.stderr or "`nomad job run -output` gave no answer in a minute")


def _invalid(spec: Jobspec, text: str) -> Invalid:
    problems = [Problem(message.rstrip("."), spec.file, int(line)) for line, message in _DIAGNOSTIC.findall(text)]
    return Invalid(*(problems or [Problem(text.strip(), spec.file)]))
