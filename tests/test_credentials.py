"""Storage options and the AWS credential chain. Every service is a mock on loopback."""

import hashlib
import json
import os
import subprocess
import threading
import uuid
from datetime import datetime, timedelta, timezone

import lance
import lancepack
import pytest
import s3
from werkzeug import Request, Response
from werkzeug.serving import make_server

from support import BINARY, FAILURE, UNSUPPORTED, USAGE, as_json, command, documents, fragmented, fragments

SECRET, TOKEN = "fetched-secret-key", "fetched-session-token"
ROLE = "arn:aws:iam::123456789012:role/upkeep"


class Services:
    """STS, the SSO portal and a container's credentials. It refuses any other request, and echoes its headers."""

    def __init__(self):
        self.requests = []
        self.lifetime = timedelta(hours=1)

    @Request.application
    def __call__(self, request):
        self.requests.append(f"{request.full_path} {request.headers} {request.get_data(as_text=True)}")
        expiry = datetime.now(timezone.utc) + self.lifetime
        keys = {"AccessKeyId": "FETCHED", "SecretAccessKey": SECRET, "Expiration": f"{expiry:%Y-%m-%dT%H:%M:%SZ}"}
        if action := request.form.get("Action"):
            fields = "".join(f"<{key}>{value}</{key}>" for key, value in {**keys, "SessionToken": TOKEN}.items())
            result = f"<{action}Result><Credentials>{fields}</Credentials></{action}Result>"
            return Response(f"<{action}Response>{result}</{action}Response>")
        if request.path == "/federation/credentials":
            role = {"accessKeyId": "FETCHED", "secretAccessKey": SECRET, "sessionToken": TOKEN}
            return Response(json.dumps({"roleCredentials": {**role, "expiration": int(expiry.timestamp() * 1000)}}))
        if request.path == "/container":
            return Response(json.dumps({**keys, "Token": TOKEN}))
        return Response(f"Refused: {request.headers}", 400)


@pytest.fixture
def services():
    server = make_server("127.0.0.1", 0, mock := Services(), threaded=True)
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
    mock.url = f"http://127.0.0.1:{server.port}"
    yield mock
    server.shutdown()


def new_table(moto):
    fragmented(uri := f"s3://{s3.BUCKET}/{uuid.uuid4().hex}", storage_options=moto.options)
    moto.headers.clear()
    return uri


def environment(source, home, services, endpoint):
    """Nothing of the real environment, so that no real credentials and no real service can be reached."""
    (home / ".aws/sso/cache").mkdir(parents=True)
    (home / "jwt").write_text("web-identity-token")
    (home / ".aws/credentials").write_text(
        f"[profile]\naws_access_key_id = FETCHED\naws_secret_access_key = {SECRET}\naws_session_token = {TOKEN}\n"
        "[base]\naws_access_key_id = BASE\naws_secret_access_key = base-secret\n"
    )
    (home / ".aws/config").write_text(
        "[profile profile]\nregion = eu-west-3\n"
        f"[profile role]\nregion = eu-west-3\nrole_arn = {ROLE}\nsource_profile = base\n"
        "[profile sso]\nregion = eu-west-3\nsso_session = work\nsso_account_id = 123456789012\nsso_role_name = upkeep\n"
        f"[sso-session work]\nsso_start_url = {services.url}/start\nsso_region = eu-west-3\n"
    )
    login = {"accessToken": "sso-access-token", "expiresAt": "2999-01-01T00:00:00Z"}
    (home / f".aws/sso/cache/{hashlib.sha1(b'work').hexdigest()}.json").write_text(json.dumps(login))
    own = {
        "web_identity": {
            "AWS_WEB_IDENTITY_TOKEN_FILE": str(home / "jwt"),
            "AWS_ROLE_ARN": ROLE,
            "AWS_REGION": "eu-west-3",
        },
        "container": {"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{services.url}/container", "AWS_REGION": "eu-west-3"},
    }
    return {
        **{f"AWS_ENDPOINT_URL_{service}": services.url for service in ("STS", "SSO", "SSO_OIDC")},
        **{"HOME": str(home), "AWS_EC2_METADATA_DISABLED": "true", "AWS_ENDPOINT": endpoint, "AWS_ALLOW_HTTP": "true"},
        **own.get(source, {"AWS_PROFILE": source}),
    }


def assert_signed_with_fetched_credentials(moto):
    assert moto.headers
    for headers in moto.headers:
        assert "Credential=FETCHED/" in headers["AUTHORIZATION"] and "/eu-west-3/" in headers["AUTHORIZATION"]
        assert headers["X_AMZ_SECURITY_TOKEN"] == TOKEN


@pytest.mark.parametrize(
    "source, proof",
    [
        ("profile", None),
        ("role", "Credential=BASE/"),
        # The mock's server drops the header with the token, since its name has an underscore.
        ("sso", "role_name=upkeep"),
        ("web_identity", "web-identity-token"),
        ("container", "/container"),
    ],
)
def test_the_standard_chain(source, proof, moto, services, tmp_path):
    uri = new_table(moto)
    assert as_json("compact", uri, env=environment(source, tmp_path, services, moto.options["aws_endpoint"]))["commits"]
    assert_signed_with_fetched_credentials(moto)
    assert [proof in request for request in services.requests] == [True] * bool(proof)


def test_credentials_that_are_about_to_expire_are_fetched_again(moto, services, tmp_path):
    services.lifetime = timedelta(minutes=1)
    command("inspect", new_table(moto), env=environment("container", tmp_path, services, moto.options["aws_endpoint"]))
    assert len(services.requests) == len(moto.headers) > 1


@pytest.mark.parametrize("source, scheme", [("web_identity", "irsa"), ("container", "ecs")])
def test_a_provider_scheme_comes_before_keys(source, scheme, moto, services, tmp_path):
    env = environment(source, tmp_path, services, moto.options["aws_endpoint"])
    keys = {"AWS_ACCESS_KEY_ID": "OTHER", "AWS_SECRET_ACCESS_KEY": "other"}
    command("inspect", uri := new_table(moto), f"--storage-option=aws_provider_scheme={scheme}", env=env | keys)
    assert_signed_with_fetched_credentials(moto)
    assert "needs aws_access" in command(
        "inspect", uri, "--storage-option=aws_provider_scheme=token", env=env, code=USAGE
    )


@pytest.mark.parametrize(
    "keys", [{}, {"AWS_ACCESS_KEY_ID": "A", "AWS_SECRET_ACCESS_KEY": "B", "AWS_REGION": "eu-west-3"}]
)
def test_a_named_profile_gives_the_endpoint(keys, moto, services, tmp_path):
    env = environment("profile", tmp_path, services, moto.options["aws_endpoint"]) | keys
    (tmp_path / ".aws/config").write_text(f"[profile profile]\nendpoint_url = {env.pop('AWS_ENDPOINT')}\n")
    # If the endpoint were missed, the requests would go to this mock and not to AWS.
    env |= {"AWS_PROXY_URL": services.url, "AWS_PROXY_EXCLUDES": "127.0.0.1"}
    assert as_json("compact", new_table(moto), env=env)["commits"] and not services.requests


def test_a_missing_profile_is_named(moto, services, tmp_path):
    env = environment("absent", tmp_path, services, moto.options["aws_endpoint"])
    assert "no AWS credentials" in command("inspect", new_table(moto), env=env, code=FAILURE)


def test_secrets_that_a_server_echoes_reach_no_message(services, tmp_path):
    env = environment("sso", tmp_path, services, services.url)
    said = command(
        "maintain", "s3://bucket/db", "--storage-option=headers.x-gateway=open-sesame", env=env, code=FAILURE
    )
    token = s3.flags({"base_url": services.url, "google_storage_token": "google-bearer", "allow_http": "true"})
    said += command("inspect", "gs://bucket/table", *token, env=env, code=FAILURE)
    for secret in (TOKEN, "open-sesame", "google-bearer"):
        assert secret in "".join(services.requests) and secret not in said
    assert said.count("[redacted]") >= 3 and "open-sesame" not in services.requests[0]


def test_every_documented_option_is_honoured_or_warned_of(moto):
    honoured = {
        "allow_invalid_certificates": "False",
        "connect_timeout": "5s",
        "timeout": "60s",
        "user_agent": "upkeep",
    }
    honoured |= {"request_timeout": "60s", "proxy_excludes": "localhost", "client_max_retries": "2"}
    honoured |= {"client_retry_timeout": "9", "local_fsync": "true", "aws_provider_scheme": "token"}
    honoured |= {"virtual_hosted_style_request": "false", "s3_express": "false", "headers.x-team": "search"}
    honoured |= {
        "aws_server_side_encryption": "aws:kms",
        "aws_sse_kms_key_id": "key-1",
        "aws_sse_bucket_key_enabled": "true",
    }
    ignored = {
        "block_size": "65536",
        "download_retry_count": "3",
        "use_opendal": "false",
        "lance_aimd_max_rate": "9000",
    }
    ignored |= {"new_table_data_storage_version": "stable", "account_name": "for-azure", "hf_token": "for-the-hub"}
    options = moto.options | honoured | ignored
    assert lance.dataset(uri := new_table(moto), storage_options=options).count_rows()
    moto.headers.clear()
    done = subprocess.run(
        [BINARY, "compact", uri, "--json", *s3.flags(options)], capture_output=True, text=True, check=True
    )
    assert json.loads(done.stdout)["commits"] and "for-the-hub" not in done.stderr
    assert sorted(line.split('"')[1] for line in done.stderr.splitlines()) == sorted(ignored)
    assert all((headers["USER_AGENT"], headers["X_TEAM"]) == ("upkeep", "search") for headers in moto.headers)
    assert any(headers.get("X_AMZ_SERVER_SIDE_ENCRYPTION_AWS_KMS_KEY_ID") == "key-1" for headers in moto.headers)
    with pytest.warns(UserWarning, match="block_size"):
        lancepack.inspect(uri, storage_options=moto.options | {"block_size": 1})
    assert "DynamoDB" in command("compact", uri, *s3.flags(options | {"dynamodb_endpoint": "x"}), code=UNSUPPORTED)


def test_a_base_path_gets_the_options_that_are_given_for_it(moto, tmp_path):
    base = lance.DatasetBasePath(f"s3://{s3.BUCKET}/{uuid.uuid4().hex}", name="cold")
    placement = {"initial_bases": [base], "target_bases": ["cold"], "storage_options": moto.options}
    lance.write_dataset(documents(), path := tmp_path / "table", max_rows_per_file=500, **placement)
    moto.headers.clear()
    env = {key: value for key, value in os.environ.items() if not key.startswith("AWS_") or "METADATA" in key}
    command("compact", path, *s3.flags(moto.options | {"base_1.aws_access_key_id": "FOR-THE-BASE"}), env=env)
    assert moto.headers and all("Credential=FOR-THE-BASE/" in headers["AUTHORIZATION"] for headers in moto.headers)
    assert fragments(path, storage_options=moto.options) == 1
