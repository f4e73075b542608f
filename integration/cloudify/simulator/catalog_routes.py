"""The routes for the version, tokens, blueprints and secrets."""

import email
import json

from integration.cloudify.simulator import dsl
from integration.cloudify.simulator.routing import check_id, listing, route
from integration.cloudify.simulator.state import ApiError, WorkflowError, fetch, now, public

_FAILED = ("failed_uploading", "failed_extracting", "invalid")


@route("GET", "version")
def version(request):
    edition = "community" if int(request.manager.version.split(".")[0]) > 16 else "premium"
    return 200, {
        "version": request.manager.version,
        "edition": edition,
        "distribution": "centos",
        "distro_release": "7",
    }


@route("GET", "tokens")
def get_token(request):
    if request.release >= (6, 4):
        return listing(request, [{"id": token[:8]} for token in request.manager.tokens], ["id"])
    return 200, {"value": request.manager.issue_token(), "username": request.user}


@route("POST", "tokens")
def create_token(request):
    if request.release < (6, 4):
        raise ApiError(405, "method_not_allowed_error", "The method is not allowed for the requested URL.")
    request.json()
    return 200, {"value": request.manager.issue_token(), "username": request.user}


def _shown(request, blueprint):
    hidden = () if request.release >= (5, 2) else ("state", "error")
    return {key: value for key, value in public(blueprint).items() if key not in hidden}


@route("PUT", "blueprints/{}")
def upload_blueprint(request, name):
    check_id(name)
    blueprints = request.tenant.blueprints
    if not name[0].isalpha():
        raise ApiError(400, "bad_parameters_error", "Invalid `blueprint_id` parameter, it must begin with a letter")
    if name in blueprints and blueprints[name]["state"] not in _FAILED:
        message = f"blueprint with id={name} already exists on tenant {request.tenant.name} or with global visibility"
        raise ApiError(409, "conflict_error", message)
    archive, arguments = _upload_of(request)
    main_file = arguments.get("application_file_name") or "blueprint.yaml"
    blueprint = {"id": name, "state": "pending", "error": None, "main_file_name": main_file, "created_at": now()}
    blueprints[name] = blueprint
    work = _process(request.manager, blueprint, archive)
    if request.release >= (5, 2) and arguments.get("async_upload"):
        request.manager.work.append(work)
        return 201, _shown(request, blueprint)
    list(work)
    if blueprint["state"] != "uploaded":
        if request.release < (5, 2):
            del blueprints[name]
        raise ApiError(400, "invalid_blueprint_error", f"Blueprint `{name}` is invalid. Error: {blueprint['error']}")
    return 201, _shown(request, blueprint)


def _upload_of(request):
    kind = request.headers.get("Content-Type", "")
    if not kind.startswith("multipart/") or request.release < (7, 0):
        return request.body, {name: request.argument(name) for name in request.query}
    form = email.message_from_bytes(f"Content-Type: {kind}\r\n\r\n".encode() + request.body).get_payload()
    parts = {part.get_param("name", header="content-disposition"): part.get_payload(decode=True) for part in form}
    return parts["blueprint_archive"], json.loads(parts["params"])


def _process(manager, blueprint, archive):
    failure = "failed_uploading"
    try:
        blueprint["state"] = "uploading"
        yield
        for fault in manager.faults:
            if fault.applies("upload", {}, {}):
                fault.times = fault.times and fault.times - 1
                raise WorkflowError("No space left on device")
        blueprint["state"], failure = "extracting", "failed_extracting"
        yield
        blueprint["_files"] = dsl.unpack(archive)
        blueprint["state"], failure = "parsing", "invalid"
        yield
        plan = dsl.parse(blueprint["_files"], blueprint["main_file_name"])
        blueprint.update(_plan=plan, _archive=archive, plan=dsl.served_plan(plan), state="uploaded")
    except WorkflowError as error:
        blueprint.update(state=failure, error=str(error))


@route("GET", "blueprints")
def list_blueprints(request):
    return listing(request, [_shown(request, b) for b in request.tenant.blueprints.values()], ["id", "created_at"])


@route("GET", "blueprints/{}")
def get_blueprint(request, name):
    return 200, _shown(request, fetch(request.tenant.blueprints, "Blueprint", name))


@route("GET", "blueprints/{}/archive")
def download_blueprint(request, name):
    _permit(request, "blueprint_download")
    return 200, fetch(request.tenant.blueprints, "Blueprint", name)["_archive"]


@route("DELETE", "blueprints/{}")
def delete_blueprint(request, name):
    blueprint = fetch(request.tenant.blueprints, "Blueprint", name)
    users = [d["id"] for d in request.tenant.deployments.values() if d["blueprint_id"] == name]
    if blueprint["state"] not in (*_FAILED, "uploaded") and not request.flag("force"):
        raise ApiError(400, "invalid_blueprint_error", f"Blueprint `{name}` is still {blueprint['state']}.")
    if name in request.manager.imported and not request.flag("force"):
        message = f'Blueprint {name} is currently in use. You can "force" blueprint removal.'
        raise ApiError(405, "blueprint_in_use", message)
    if users:
        message = f"There exist deployments for this blueprint; Deployments ids: {','.join(users)}"
        raise ApiError(400, "dependent_exists_error", f"Can't delete blueprint {name} - {message}")
    del request.tenant.blueprints[name]
    return (204, None) if request.release >= (5, 1) else (200, _shown(request, blueprint))


def _permit(request, right):
    if right in request.manager.denied:
        message = f"User `{request.user}` is not permitted to perform the action {right} in the tenant"
        raise ApiError(403, "forbidden_error", f"{message} `{request.tenant.name}`")


@route("PUT", "secrets/{}")
def create_secret(request, key):
    _permit(request, "secret_create")
    check_id(key)
    body = request.json("value")
    if not body["value"]:
        raise ApiError(400, "bad_parameters_error", f"Cannot create a secret with empty value or provider: {key}")
    if key in request.tenant.secrets and not (body.get("update_if_exists") and request.release >= (4, 3)):
        raise ApiError(409, "conflict_error", f"<Secret id=`{key}`> already exists on tenant {request.tenant.name}")
    hidden = bool(body.get("is_hidden_value"))
    request.tenant.secrets[key] = {"key": key, "value": body["value"], "is_hidden_value": hidden, "_by": request.user}
    return 200, public(request.tenant.secrets[key])


@route("GET", "secrets")
def list_secrets(request):
    _permit(request, "secret_list")
    keys = [key for key in request.tenant.secrets if request.argument("_search", "") in key]
    return listing(request, [{"key": key} for key in keys], ["key"])


@route("GET", "secrets/{}")
def get_secret(request, key):
    _permit(request, "secret_get")
    secret = fetch(request.tenant.secrets, "Secret", key)
    return 200, public(secret) | ({"value": ""} if secret["is_hidden_value"] and secret["_by"] != request.user else {})


@route("PATCH", "secrets/{}")
def update_secret(request, key):
    _permit(request, "secret_update")
    secret = fetch(request.tenant.secrets, "Secret", key)
    secret["value"] = request.json("value")["value"]
    return 200, public(secret)


@route("DELETE", "secrets/{}")
def delete_secret(request, key):
    _permit(request, "secret_delete")
    secret = fetch(request.tenant.secrets, "Secret", key)
    del request.tenant.secrets[key]
    return (204, None) if request.release >= (5, 1) else (200, public(secret))
