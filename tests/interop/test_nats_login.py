"""Each way of logging in to NATS, against a real server: the right login works and a wrong one says why."""

import re
import shutil
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from harness.lazuli import lazuli_up
from harness.nats_keys import UNLIMITED, Certificate, Nkey
from harness.nats_server import Server, nats_server
from harness.process import binary, serving
from harness.simulator import simulating

REFUSED = "refused the login"
NO_TLS = "cannot agree on TLS"


@contextmanager
def coordinator(server, folder, **login):
    settings = {"NATS_URL": server.url, "LAZULI_INSTALLATION": "login", **login}
    with serving([binary("lazuli-coordinator")], settings, folder / "coordinator.log", r"(is active).*"):
        yield


def assert_works(server, folder, **login):
    with coordinator(server, folder, **login):
        ended = server.lazuli("get", **login)
    assert ended.returncode == 0, ended.stderr


def assert_fails(server, why, code=1, **login):
    ended = server.lazuli("get", **login)
    assert (ended.returncode, ended.stderr.count("\n")) == (code, 1), ended.stderr
    assert why in ended.stderr
    assert "hush" not in ended.stderr
    return ended.stderr


def written(path, text):
    path.write_text(text)
    return str(path)


def tls(certificate, clients=None):
    mutual = f'ca_file: "{clients.file}", verify: true' if clients else ""
    return f'tls {{cert_file: "{certificate.file}", key_file: "{certificate.key_file}", {mutual}}}'


def nkey_only(key):
    return f"authorization {{users: [{{nkey: {key.public}}}]}}"


def test_password(tmp_path):
    with nats_server(tmp_path, "authorization {user: ada, password: hush}") as server:
        assert_works(server, tmp_path, NATS_USER="ada", NATS_PASSWORD="hush")
        assert_works(server, tmp_path, NATS_URL=server.url.replace("//", "//ada:hush@"))
        assert_fails(server, REFUSED, NATS_USER="ada", NATS_PASSWORD="hush-hush")
        assert_fails(server, REFUSED)
        with pytest.raises(RuntimeError, match=REFUSED), coordinator(server, tmp_path):
            pass
    assert_fails(server, "cannot reach NATS", NATS_USER="ada", NATS_PASSWORD="hush")


@pytest.mark.parametrize(("secret", "in_url"), [("hush==", "hush=="), ("hush@/,%", "hush%40%2F%2c%")])
def test_a_login_in_the_url_may_have_any_character(tmp_path, secret, in_url):
    for config, login in [("user: ada, password", f"ada:{in_url}"), ("token", in_url)]:
        with nats_server(tmp_path, f'authorization {{{config}: "{secret}"}}') as server:
            assert_works(server, tmp_path, NATS_URL=server.url.replace("//", f"//{login}@"))


def test_nkey(tmp_path):
    key = Nkey("U")
    with nats_server(tmp_path, nkey_only(key)) as server:
        assert_works(server, tmp_path, NATS_NKEY=written(tmp_path / "ours.nk", key.seed + "\n"))
        assert_fails(server, REFUSED, NATS_NKEY=written(tmp_path / "other.nk", Nkey("U").seed))


def test_credentials_file(tmp_path):
    operator, system, account = Nkey("O"), Nkey("A"), Nkey("A")
    limits = UNLIMITED | {"conn": -1, "disk_storage": -1, "mem_storage": -1, "streams": -1, "consumer": -1}
    config = f"""
        operator: "{operator.vouch(operator, "operator")}"
        system_account: {system.public}
        resolver: MEMORY
        resolver_preload {{
            {system.public}: "{operator.vouch(system, "account")}"
            {account.public}: "{operator.vouch(account, "account", limits=limits)}"
        }}"""
    with nats_server(tmp_path, config) as server:
        assert_works(server, tmp_path, NATS_CREDS=written(tmp_path / "ours.creds", account.credentials()))
        assert_fails(server, REFUSED, NATS_CREDS=written(tmp_path / "other.creds", Nkey("A").credentials()))


def test_tls(tmp_path):
    authority = Certificate(tmp_path, "authority")
    with nats_server(tmp_path, tls(Certificate(tmp_path, "server", authority))) as server:
        assert_works(server, tmp_path, NATS_CA=authority.file)
        assert_fails(server, NO_TLS, NATS_CA=Certificate(tmp_path, "other").file)
    with nats_server(tmp_path, "") as server:
        assert_fails(server, "does not offer it", NATS_CA=authority.file)


def test_mutual_tls(tmp_path):
    authority = Certificate(tmp_path, "authority")
    ours = Certificate(tmp_path, "client", authority)
    stranger = Certificate(tmp_path, "stranger", Certificate(tmp_path, "other"))
    with nats_server(tmp_path, tls(Certificate(tmp_path, "server", authority), authority)) as server:
        trust = {"NATS_CA": authority.file}
        assert_works(server, tmp_path, **trust, NATS_CERT=ours.file, NATS_KEY=ours.key_file)
        assert_fails(server, NO_TLS, **trust, NATS_CERT=stranger.file, NATS_KEY=stranger.key_file)
        assert_fails(server, NO_TLS, **trust)


def test_rotated_files_are_read_on_reconnect(tmp_path):
    login = {name: str(tmp_path / name) for name in ("NATS_NKEY", "NATS_CA", "NATS_CERT", "NATS_KEY")}

    def rotate():
        key, authority = Nkey("U"), Certificate(tmp_path, "authority")
        client = Certificate(tmp_path, "client", authority)
        sources = written(tmp_path / "seed", key.seed), authority.file, client.file, client.key_file
        for source, target in zip(sources, login.values(), strict=True):
            shutil.copy(source, target)
        return f"{nkey_only(key)}\n{tls(Certificate(tmp_path, 'server', authority), authority)}"

    with ExitStack() as running:
        with nats_server(tmp_path, rotate()) as server:
            running.enter_context(coordinator(server, tmp_path, **login))
        with nats_server(tmp_path, rotate(), server.port) as server:
            ended = server.lazuli("get", **login)
            assert ended.returncode == 0, ended.stderr


def test_wrong_settings_are_bad_input_before_any_server_is_tried(tmp_path):
    nowhere = Server(1, tmp_path)
    one, other = Certificate(tmp_path, "one"), Certificate(tmp_path, "other")
    seed, junk = Nkey("U").seed, written(tmp_path / "junk", "hush")
    password = {"NATS_USER": "ada", "NATS_PASSWORD": "hush"}
    for why, login in [
        ("must be set together", {"NATS_USER": "ada"}),
        ("must be set together", {"NATS_PASSWORD": "hush"}),
        ("must be set together", {"NATS_CERT": one.file}),
        ("NATS_USER and NATS_CREDS both", password | {"NATS_CREDS": junk}),
        ("NATS_URL and NATS_USER both", password | {"NATS_URL": "nats://bob:hush@127.0.0.1:1"}),
        ("NATS_URL", {"NATS_URL": "http://bob:hush@127.0.0.1:1"}),
        ("NATS_URL", {"NATS_URL": "nats://bob:hush/more@127.0.0.1:1"}),
        ("cannot read NATS_CREDS", {"NATS_CREDS": str(tmp_path / "absent")}),
        ("holds no user JWT", {"NATS_CREDS": junk}),
        ("holds no user seed", {"NATS_NKEY": junk}),
        ("must name a file", {"NATS_NKEY": seed}),
        ("holds no PEM certificate", {"NATS_CA": junk}),
        ("not a usable key for NATS_CERT", {"NATS_CERT": one.file, "NATS_KEY": other.key_file}),
        ("NATS_INBOX_PREFIX", {"NATS_INBOX_PREFIX": "lazuli"}),
        ("NATS_INBOX_PREFIX", {"NATS_INBOX_PREFIX": "a.*"}),
    ]:
        assert seed not in assert_fails(nowhere, why, 2, **login)


def test_help_shows_no_secret(tmp_path):
    secrets = {"NATS_PASSWORD": "hush", "NATS_NKEY": "hush", "NATS_URL": "nats://ada:hush@127.0.0.1:1"}
    text = Server(1, tmp_path).lazuli("--help", **secrets).stdout
    assert "NATS_PASSWORD" in text
    assert "hush" not in text


def test_an_inbox_that_is_not_allowed_is_named(tmp_path):
    users = """authorization {users: [
        {user: root, password: hush}
        {user: ada, password: hush, permissions: {subscribe: ["ada.>"]}}
    ]}"""
    ada = {"NATS_USER": "ada", "NATS_PASSWORD": "hush"}
    with (
        nats_server(tmp_path, users) as server,
        coordinator(server, tmp_path, NATS_USER="root", NATS_PASSWORD="hush"),
    ):
        assert server.lazuli("get", **ada, NATS_INBOX_PREFIX="ada").returncode == 0
        ended = server.lazuli("get", **ada)
        assert ended.returncode == 1
        assert "may not receive replies on _INBOX.lazuli.> (set NATS_INBOX_PREFIX)" in ended.stderr


def test_lazuli_up_listens_on_loopback_only(tmp_path):
    with simulating(tmp_path) as simulator, lazuli_up(simulator, tmp_path) as lazuli:
        tables = "".join(path.read_text() for path in Path("/proc/net").glob("tcp*"))
    listening = re.findall(r"^ *\d+: (\w+):(\w+) \S+ 0A ", tables, re.MULTILINE)
    assert int(lazuli.nats_url.rsplit(":")[-1]) in [int(port, 16) for _, port in listening]
    assert {address for address, _ in listening} == {"0100007F"}
