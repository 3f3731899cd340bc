"""Finding tables by their names, and reaching a namespace."""

import datetime
import ipaddress
import json
import os
import shutil
import ssl
from contextlib import closing

import lance
import lance_namespace as api
import lancedb
import pytest
from catalogs import TOKEN, over_rest, refusal, through_rest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from test_catalog_commits import NO_HISTORY, through
from werkzeug.wrappers import Response

from support import FAILURE, UNSUPPORTED, USAGE, command, documents, fragmented, untouched, versions


def reported(*args, **options):
    return sorted(
        json.loads(line)["table"] for line in command(*args, "--json", **options).splitlines() if line[0] == "{"
    )


@through("directory", "adapter", "finishing")
def test_commands_on_many_tables_list_the_namespace(table, tmp_path):
    others = [table.beside(*names).create() for names in (["top"], ["team", "logs"], ["team", "eu", "notes"])]
    table.client.declare_table(api.DeclareTableRequest(id=["team", "unwritten"]))
    names = sorted(each.name for each in [table, *others])
    for operation in ("inspect", "verify"):
        assert reported(operation, *table.flags) == names
    assert reported(*table.flags, "inspect", "team") == names[:3]
    assert reported("inspect", "--include", "team.e*", "--include", "top", *table.flags) == ["team.eu.notes", "top"]
    assert "its tables are team.docs" in command("maintain", "--exclude", "team.dcos", *table.flags, code=USAGE)
    assert "nothing has been written" in command("compact", "team.unwritten", *table.flags, code=USAGE)
    assert "no table team.nowhere" in command("optimize", "team.nowhere", *table.flags, code=USAGE)

    metrics = tmp_path / "metrics"
    assert reported("maintain", "--exclude", "eu", "--metrics-file", metrics, *NO_HISTORY, *table.flags) == [
        name for name in names if "eu" not in name
    ]
    assert 'lancepack_fragments{table="team.docs"} 1' in metrics.read_text() and others[2].recorded() == [1, 2, 3]
    for each in [table, *others[:2]]:
        each.check()


@through("finishing")
def test_what_cannot_be_looked_up_stops_no_other_table(table):
    table.beside("secret", "plans").create(), table.beside("team", "hidden").create()
    table.gate.on(r"namespace/secret/|team\$hidden", refusal(403, 15, "not yours"), times=100)
    assert reported("maintain", *table.flags, code=FAILURE) == ["secret", "team.docs", "team.hidden"]
    table.check()


@through("finishing")
def test_pages_that_never_end_are_an_error(table):
    table.gate.on("table/list", Response('{"tables": [], "page_token": "same"}'), times=100)
    assert "do not end" in command("inspect", *table.flags, code=FAILURE)


@through("directory", "adapter", "finishing")
def test_odd_names(table):
    for name in ["v1.2", "in $", "100%", "a tablé"]:
        # pylance's own client cannot send the second name, and Lance's server does not read its spaces.
        if table.kind == "dir" or "$" not in name and (" " not in name or table.recorder):
            odd = table.beside("team", name).create()
            assert odd.json("compact")["table"] == ('team."v1.2"' if "." in name else odd.name)
            odd.check()
    assert reported("inspect", "--include", "team.v1.2", *table.flags) == ['team."v1.2"']


@through("directory")
def test_a_name_that_may_mean_two_tables_needs_quotes(table):
    dotted = table.beside("team.docs").create()
    assert '"team"."docs", "team.docs"' in table.run("compact", code=USAGE)
    with untouched(table.path):
        command("compact", '"team.docs"', *table.flags)
    dotted.check()


@through("directory")
@pytest.mark.parametrize("is_asked", [True, False])
def test_a_directory_with_a_manifest_table_is_a_catalogue(table, is_asked):
    root = table.properties["root"]
    database = table.flags if is_asked else [root]
    table.client.rename_table(api.RenameTableRequest(id=table.id, new_table_name="audit"))
    audit, gone = table.beside("team", "audit"), table.beside("team", "gone").create().path
    table.create()
    fragmented(f"{root}/kept/old")
    table.client.register_table(api.RegisterTableRequest(id=["team", "old"], location="kept/old"))
    for name in ("gone", "old"):
        table.client.deregister_table(api.DeregisterTableRequest(id=["team", name]))
    fragmented(f"{root}/listed.lance")
    with untouched(audit.path), untouched(gone), untouched(f"{root}/kept"):
        names = reported("maintain", *database, "--exclude", "audit", *NO_HISTORY)
    assert names == (
        ["listed", "team.docs"] if is_asked else [f"{root}/__manifest", f"{root}/listed.lance", "team.docs"]
    )
    assert reported("verify", *database, "--include", "team.audit") == ["team.audit"]
    table.check()


def test_a_table_that_is_deregistered_by_a_marker_is_left_alone(tmp_path):
    fragmented(tmp_path / "docs.lance"), fragmented(tmp_path / "gone.lance")
    client = api.connect("dir", {"root": str(tmp_path), "manifest_enabled": "false"})
    client.deregister_table(api.DeregisterTableRequest(id=["gone"]))
    with untouched(tmp_path / "gone.lance"):
        assert reported("maintain", tmp_path, *NO_HISTORY) == [str(tmp_path / "docs.lance")]
        assert reported("maintain", "--namespace=dir", f"--namespace-property=root={tmp_path}") == ["docs"]


@through("directory")
def test_a_catalogue_that_cannot_be_read_leaves_its_tables_alone(table):
    root, path = table.properties["root"], table.path
    lance.dataset(f"{root}/__manifest").update_metadata({"lance.namespace.manifest.reader_feature_flags": "6"})
    with untouched(path):
        assert "later format" in table.run("compact", code=UNSUPPORTED)
        assert "later format" in command("maintain", root, "--exclude", "old*", *NO_HISTORY, code=FAILURE)


def test_the_manifest_table_stays_safe_for_an_open_connection_however_it_is_reached(tmp_path):
    database = lancedb.connect_namespace("dir", {"root": str(tmp_path)})
    database.create_namespace(["a"])
    other = lancedb.connect_namespace("dir", {"root": str(tmp_path)})
    other.create_table("docs", documents(5), namespace_path=["a"])
    other.namespace_client().register_table(api.RegisterTableRequest(id=["a", "itself"], location="__manifest"))
    before = versions(tmp_path / "__manifest")
    for where in ([tmp_path], ["--namespace=dir", f"--namespace-property=root={tmp_path}"]):
        command("optimize", *where, *NO_HISTORY, "--retain-versions", 1)
    assert versions(tmp_path / "__manifest")[: len(before)] == before
    database.create_namespace(["b"])
    assert lancedb.connect_namespace("dir", {"root": str(tmp_path)}).list_namespaces().namespaces == ["a", "b"]


@through("finishing")
def test_a_location_may_lead_through_a_link(table, tmp_path):
    shutil.move(tmp_path / "db", tmp_path / "elsewhere")
    (tmp_path / "db").symlink_to(tmp_path / "elsewhere")
    table.run("optimize", *NO_HISTORY)
    table.check()


@through("finishing")
def test_a_token_can_come_from_the_environment_and_is_never_shown(table):
    flags = ["--namespace", "REST", "--namespace-property", f"URI= {table.gate.url}/"]

    def run(token, code):
        variables = {"LANCEPACK_NAMESPACE_PROPERTIES": f"\r\nheaders.Authorization=Bearer {token}\r\n"}
        return command("compact", table.name, *flags, "-vv", env=os.environ | variables, code=code)

    message = run("wrong-7731", FAILURE)
    assert "who is" in message and "7731" not in message
    assert TOKEN not in run(TOKEN, 0)


@pytest.mark.parametrize(
    "args, problem",
    [
        (["inspect"], "TABLE|DATABASE"),
        (["optimize", "", "--namespace=dir", "--namespace-property=root=x"], "it is empty"),
        (["inspect", "--namespace=glue"], "dir and rest"),
        (["inspect", "--namespace=dir"], "root must be given"),
        (["inspect", "x", "--namespace-property=root=x"], "needs --namespace"),
        (["inspect", "--namespace=rest", "--namespace-property=hunter22"], "--namespace-property takes KEY=VALUE"),
        (["inspect", "--namespace=rest", "--namespace-property=uri=localhost:1"], "starts with http"),
        (
            ["inspect", "--namespace=dir", "--namespace-property=root=x", "--namespace-property=manifest_enabled=ture"],
            "true or",
        ),
    ],
)
def test_wrong_usage_is_named(args, problem, tmp_path):
    message = command(*args, code=USAGE, cwd=tmp_path)
    assert problem in message and "hunter22" not in message


def certificate(path, name, issuer=None):
    """Writes `path.crt` and `path.key`. Without an issuer, the certificate is an authority's."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, path.name)])
    signer, issuer_name = issuer or (key, subject)
    day = datetime.timedelta(1)
    builder = x509.CertificateBuilder(
        issuer_name, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
    )
    builder = builder.add_extension(x509.BasicConstraints(issuer is None, None), critical=True)
    signed = builder.add_extension(x509.SubjectAlternativeName([name]), critical=False).sign(signer, hashes.SHA256())
    pem = serialization.Encoding.PEM
    path.with_suffix(".crt").write_bytes(signed.public_bytes(pem))
    path.with_suffix(".key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return key, subject


@through("finishing")
@pytest.mark.parametrize(
    "host", [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), x509.DNSName("other.test")], ids=str
)
def test_tls_with_a_private_authority_and_a_client_certificate(table, host, tmp_path):
    authority = certificate(tmp_path / "authority", x509.DNSName("authority.test"))
    (
        certificate(tmp_path / "server", host, authority),
        certificate(tmp_path / "client", x509.DNSName("me.test"), authority),
    )
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "authority.crt")
    context.load_cert_chain(tmp_path / "server.crt", tmp_path / "server.key")
    context.verify_mode = ssl.CERT_REQUIRED
    with closing(over_rest(table.recorder, ssl_context=context)) as gate:
        secured = through_rest(table.recorder, gate)
        names = {"ssl_ca_cert": "authority.crt", "cert_file": "client.crt", "key_file": "client.key"}
        secured.properties |= {f"tls.{key}": tmp_path / name for key, name in names.items()}
        if isinstance(host, x509.DNSName):
            assert "certificate" in secured.run("compact", code=USAGE) and not gate.log
            secured.properties["tls.assert_hostname"] = "false"
        secured.run("compact")
    table.check()
