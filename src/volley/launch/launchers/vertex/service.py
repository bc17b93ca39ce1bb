"""Submits, shows and cancels jobs, with Google's client."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import google.auth
from google.api_core import exceptions, retry
from google.auth import exceptions as auth_exceptions
from google.cloud import aiplatform_v1
from google.cloud.aiplatform.constants.base import SUPPORTED_REGIONS
from google.protobuf import json_format

from volley.common.errors import InputError, RunError, unknown
from volley.launch.launchers.vertex.custom_job import LAUNCH_LABEL, RUN_LABEL

_CALL_SECONDS = 60
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_ENDED = ("SUCCEEDED", "PARTIALLY_SUCCEEDED", "FAILED", "CANCELLED", "EXPIRED")
# Google's own list lacks 502, 504 and a read that times out. The errors of `requests` are OSErrors.
_TRANSIENT = (
    exceptions.ServerError,
    exceptions.TooManyRequests,
    auth_exceptions.TransportError,
    OSError,
)

RETRY = retry.Retry(
    retry.if_exception_type(*_TRANSIENT),
    maximum=16,
    timeout=1.5 * _CALL_SECONDS,  # so that a request that got no answer is tried again too
    on_error=lambda error: _warn(f"A request to Vertex AI failed: {error}"),
)

Job = dict[str, Any]  # a CustomJob in its JSON form


def state_of(job: Job) -> str:
    return job.get("state", "UNSPECIFIED").removeprefix("JOB_STATE_")


def has_ended(job: Job) -> bool:
    return state_of(job) in _ENDED


class JobService:
    def __init__(self, region: str) -> None:
        if region not in SUPPORTED_REGIONS:
            raise unknown("region", region, SUPPORTED_REGIONS)
        self._region = region
        with _user_errors():
            credentials, self._project = google.auth.default(scopes=_SCOPES)
        self._client = aiplatform_v1.JobServiceClient(
            credentials=credentials,
            transport="rest",
            client_options={"api_endpoint": f"{region}-aiplatform.googleapis.com"},
        )

    def submit(self, job: Job, project: str | None) -> str:
        """Gives the job's name.

        The API takes no request id, and a request that fails may have made its job all the same.
        So each try first looks for the job by its labels.
        """
        if not (project := project or self._project):
            raise InputError("the credentials name no project, so give vertex.project")
        parent = f"projects/{project}/locations/{self._region}"
        try:
            message = aiplatform_v1.CustomJob.from_json(json.dumps(job))
        except json_format.ParseError as error:
            raise InputError(f"Google's client refuses the job: {error}") from error
        requests_sent = 0

        def find_or_create() -> Job:
            nonlocal requests_sent
            if found := self._jobs_of_launch(parent, job["labels"]):
                return found[0]
            requests_sent += 1
            return self._call("create", parent=parent, custom_job=message)

        try:
            name = _retried(find_or_create)["name"]
            if requests_sent > 1:  # one that was given up may have come through since
                for duplicate in _retried(lambda: self._jobs_of_launch(parent, job["labels"])):
                    if duplicate["name"] != name:
                        self.cancel(duplicate["name"])
        except (RunError, KeyboardInterrupt):
            if requests_sent:
                _warn(f"A job named {job['displayName']} may exist all the same, in {parent}.")
            raise
        return name

    def get(self, name: str) -> Job:
        return _retried(lambda: self._call("get", name=name))

    def cancel(self, name: str) -> Job:
        """Gives the job as it then is."""

        def cancel_unless_ending() -> None:
            job = self._call("get", name=name)
            if not has_ended(job) and state_of(job) != "CANCELLING":
                self._client.cancel_custom_job(name=name, timeout=_CALL_SECONDS)

        _retried(cancel_unless_ending)
        return self.get(name)

    def _call(self, verb: str, **request: Any) -> Job:
        method = getattr(self._client, f"{verb}_custom_job")
        return _to_json(method(**request, timeout=_CALL_SECONDS))

    def _jobs_of_launch(self, parent: str, labels: Mapping[str, str]) -> list[Job]:
        """A bucket has no locks, so this also refuses a run that has another launch's live job."""
        request = {"parent": parent, "filter": f"labels.{RUN_LABEL}={labels[RUN_LABEL]}"}
        jobs = list(map(_to_json, self._client.list_custom_jobs(request, timeout=_CALL_SECONDS)))
        own = [job for job in jobs if job["labels"].get(LAUNCH_LABEL) == labels[LAUNCH_LABEL]]
        if not own and (live := next((job for job in jobs if not has_ended(job)), None)):
            raise InputError(f"the run directory is in use by {live['name']} ({state_of(live)})")
        return own


def _to_json(job: Any) -> Job:
    return json_format.MessageToDict(aiplatform_v1.CustomJob.pb(job))


def _retried(call: Callable[[], Any]) -> Any:
    with _user_errors():
        return RETRY(call)()


@contextlib.contextmanager
def _user_errors() -> Iterator[None]:
    """Turns the client's exceptions into messages."""
    try:
        yield
    except (exceptions.RetryError, *_TRANSIENT) as error:
        raise RunError(f"giving up on Vertex AI: {error}") from error
    except (auth_exceptions.GoogleAuthError, exceptions.Unauthorized) as error:
        raise InputError(
            f"cannot log in to Google Cloud: {error}\nRun: gcloud auth application-default login"
        ) from error
    except exceptions.GoogleAPICallError as error:
        raise InputError(f"Vertex AI refuses the request: {error}") from error


def _warn(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
