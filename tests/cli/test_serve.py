"""`hutch serve` and `hutch key` as their operator meets them, and under bad clients."""

import http.client
import json
import os
import resource
import signal
import socket
import ssl
import struct
import subprocess

import pytest

from harness import PATIENCE, SANITIZED, SOURCE, eventually, leftovers
from served import certificate
from serving import SERVICE, field, frame, load

OK, INVALID, NOT_FOUND, QUOTA, UNSUPPORTED, UNAVAILABLE, AUTH = 0, 3, 5, 8, 12, 14, 16
EMPTY = frame(b"")


def create(server, name, **options):
    return server.web("CreateVm", frame(field(1, name)), **options)


def begin_exec(server, vm, command):
    """A connection on which a command has been sent, and nothing has been read."""
    body = frame(field(5, vm) + field(4, command))
    connection = socket.create_connection((server.host, server.port), PATIENCE)
    connection.sendall(f"POST {SERVICE}Exec HTTP/1.1\r\nHost: x\r\nConnection: close\r\n"
                       f"Authorization: Bearer {server.key}\r\nContent-Length: {len(body)}\r\n"
                       "Content-Type: application/grpc-web\r\n\r\n".encode() + body)
    return connection


def has_file(server, vm, name):
    return server.hutch("exec", vm, "--", "test", "-e", name).returncode == 0


def test_a_key_is_stored_hashed_and_stops_when_it_is_removed(serve, tmp_path):
    server = serve()
    assert server.web("Whoami", EMPTY)[0] == OK
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("served/hutch.db*"))
    listing = server.hutch.ok("key", "ls")
    assert server.key.startswith("bxd_") and server.key[:10].encode() in stored
    assert server.key[10:] not in stored.decode("latin1") + listing + server.log.read_text()

    create(server, "vm")
    running = begin_exec(server, "vm", "touch up; sleep 600")
    eventually(lambda: has_file(server, "vm", "up"), "the command runs")
    [key] = server.hutch.json("key", "ls", "--json")
    assert (key["name"], key["owner"]) == ("first", "ann") and key["id"] in listing
    server.hutch.ok("key", "rm", key["id"])
    assert server.web("Whoami", EMPTY)[0] == AUTH
    assert b"grpc-status:16" in running.makefile("rb").read()
    assert "there is no key" in server.hutch("key", "rm", key["id"]).stderr


def test_a_key_is_exchanged_for_a_token_that_dies_with_it(serve):
    server = serve()
    status, body = server.http("/api/v1/auth/token", json.dumps({"api_key": server.key}))
    token = json.loads(body)["token"]
    assert (status, server.web("Whoami", EMPTY, key=token)[0]) == (200, OK)
    assert server.http("/api/v1/auth/token", json.dumps({"api_key": token}))[0] == 401
    assert server.http("/api/v1/auth/token", "[")[0] == 400

    # Those words would have the SDK send its key to another host.
    assert "invalid token" not in server.web("Whoami", EMPTY, key="bxd_wrong")[1]
    server.hutch.ok("key", "rm", server.hutch.json("key", "ls", "--json")[0]["id"])
    assert server.web("Whoami", EMPTY, key=token)[0] == AUTH


def test_each_owner_has_a_quota_and_none_has_the_operators_boxes(serve):
    server = serve("--max-machines", "2", "--max-snapshots", "1")
    server.hutch.ok("create", "--name", "own")
    assert server.web("GetVm", frame(field(1, "own")))[0] == NOT_FOUND
    made = server.sdk("""
        const all = await Promise.allSettled([1, 2, 3, 4, 5, 6].map(() => machines.create()));
        return all.map(({ reason }) => reason?.grpcCode ?? 0).sort();""")
    assert made == [OK] * 2 + [QUOTA] * 4
    assert create(server, "bobs", key=server.hutch.ok("key", "create", "bob").strip())[0] == OK
    assert server.sdk("""
        const [{ id }] = await machines.list();
        await boxd.snapshots.create(id, 'one');
        return boxd.snapshots.create(id, 'two').catch(({ grpcCode }) => grpcCode);""") == QUOTA


def test_it_has_a_health_check_metrics_and_a_log(serve):
    server = serve()
    create(server, "vm")
    server.web("GetVm", frame(field(1, "absent\n")))
    assert server.http("/healthz", key="") == (200, b"ok\n")
    assert server.http("/metrics", key="")[0] == 401
    eventually(lambda: len(server.events("call")) == 2, "both are logged")
    metrics = server.http("/metrics")[1].decode().splitlines()
    assert 'hutch_calls_total{method="GetVm",status="not_found"} 1' in metrics
    assert 'hutch_machines{state="running"} 1' in metrics
    call = next(call for call in server.events("call") if call["method"] == "CreateVm")
    assert call["owner"] == "ann"
    assert call["machine"] == server.hutch.json("inspect", "vm", "--json")["id"]


def test_a_machine_from_a_snapshot_has_its_own_size_within_the_quota(serve):
    assert serve("--max-cpus", "2").sdk("""
        await boxd.snapshots.create((await machines.create({ name: 'builder' })).id, 'base');
        const sized = (vcpu) => machines.create({ fromSnapshot: 'base', config: { vcpu } })
            .then((made) => made.resources.vcpu, (error) => error.grpcCode);
        return [await sized(2), await sized(4)];""") == [2, QUOTA]


def test_metrics_show_what_the_owners_own_machines_use(serve):
    server = serve()
    theirs = server.hutch.ok("key", "create", "second", "--owner", "bob").strip()
    create(server, "anns")
    create(server, "bobs", key=theirs)
    server.hutch.inside("anns", "head -c 1M /dev/zero >file")
    box = server.hutch.json("inspect", "anns", "--json")
    disk = f'hutch_machine_disk_bytes{{id="{box["id"]}",name="anns"}} {box["stats"]["diskBytes"]}'
    metrics = server.http("/metrics")[1].decode()
    assert disk in metrics.splitlines() and "bobs" not in metrics
    metrics = server.http("/metrics", key=theirs)[1].decode()
    assert "bobs" in metrics and "anns" not in metrics

    server.hutch.ok("stop", "anns")
    named = [line.split("{")[0] for line in server.http("/metrics")[1].decode().splitlines()
             if "anns" in line]
    assert "hutch_machine_disk_bytes" in named and "hutch_machine_sent_bytes_total" not in named


@pytest.mark.parametrize("version", ["--http1.1", "--http2-prior-knowledge"])
def test_a_monitor_may_ask_for_the_head_alone(serve, version):
    server = serve()
    url = f"http://{server.host}:{server.port}/healthz"
    head = subprocess.check_output(["curl", "-sSI", "--noproxy", "*", version, url],
                                   timeout=PATIENCE)
    assert head.split()[1] == b"200"


def test_it_probes_a_silent_client(serve):
    server = serve()
    with socket.create_connection((server.host, server.port), PATIENCE) as client:
        ends = f":{server.port:04X} 0100007F:{client.getsockname()[1]:04X} "
        keep_alive = "02:"
        eventually(lambda: any(ends in line and line.split()[5].startswith(keep_alive)
                               for line in open("/proc/net/tcp")), "its timer is set")


def test_a_stop_waits_for_calls_and_takes_no_more(serve):
    server = serve("--grace", "10m")
    create(server, "vm")
    running = begin_exec(server, "vm", "mkfifo go; read word <go; echo $word")
    eventually(lambda: has_file(server, "vm", "go"), "the command runs")
    server.process.terminate()
    eventually(lambda: server.http("/healthz")[0] == 503, "it is stopping")
    assert create(server, "late")[0] == UNAVAILABLE
    server.hutch.inside("vm", "echo finished >go")
    reply = running.makefile("rb").read()
    assert b"finished" in reply and b"grpc-status:0" in reply
    assert server.process.wait(PATIENCE) == 0


def test_a_stop_cuts_the_calls_that_outlast_its_grace(serve):
    server = serve("--grace", "10ms")
    create(server, "vm")
    with begin_exec(server, "vm", "touch up; sleep 6000"):
        eventually(lambda: has_file(server, "vm", "up"), "the command runs")
        server.stop()


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_machines_outlive_the_server(serve, ending):
    first = serve()
    first.sdk("""
        await machines.create({ name: 'vm', cmd: ['sh', '-c', 'mkfifo go; read a <go; echo $a'] });
        await machines.proxies.create('vm', 'api', 7000);""")
    eventually(lambda: has_file(first, "vm", "go"), "its command runs")
    first.process.send_signal(ending)
    first.process.wait(PATIENCE)

    assert serve(key=first.key).sdk("""
        await machines.exec('vm', { command: 'echo alive >go' });
        for await (const chunk of machines.logs('vm', { follow: true }))
            return [Buffer.from(chunk).toString(), (await machines.proxies.list('vm'))[1].port];
        """) == ["alive\n", 7000]


BAD_BODIES = [
    (frame(b"", size=(4 << 20) + 1), QUOTA, "4 MiB"),
    (frame(b"", size=2**32 - 1), QUOTA, "4 MiB"),
    (frame(b"ab", size=10), INVALID, "middle of a message"),
    (b"\0\0", INVALID, "middle of a message"),
    (b"", INVALID, "no message"),
    (EMPTY * 2, INVALID, "more than one"),
    (frame(b"\x0a\x7f"), INVALID, "malformed"),
    (frame(b"\xff" * 12), INVALID, "malformed"),
    (frame(field(1, b"\xff")), INVALID, "UTF-8"),
    (frame(field(1, "a\0b")), INVALID, "NUL"),
    (frame(b"", flags=1), UNSUPPORTED, "compressed"),
    (frame(b"", flags=0x80), INVALID, "flags"),
    (frame(field(1, "good")), NOT_FOUND, "VM not found"),
]


def test_bad_frames_get_a_clean_refusal(serve):
    server = serve()
    over_http2 = server.node("frames.mjs", "GetVm", *(body.hex() for body, _, _ in BAD_BODIES))
    for (body, code, words), line in zip(BAD_BODIES, over_http2.splitlines(), strict=True):
        for status, message in json.loads(line), server.web("GetVm", body):
            assert status == code and words in message, body

    assert server.web("GetVm", frame(b"\0" * (5 << 20)))[0] == QUOTA
    assert server.web("CreateVm", frame(b"\x2a\0" * (2 << 20)))[0] == INVALID
    for garbage in b"\x16\x03\x01" * 99, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\xff" * 99:
        with socket.create_connection((server.host, server.port), PATIENCE) as connection:
            connection.sendall(garbage)
            assert len(connection.makefile("rb").read()) < 999
    assert server.web("Whoami", EMPTY)[0] == OK


def test_an_upload_that_is_cut_short_changes_nothing(serve):
    server = serve()
    create(server, "vm")
    server.hutch.inside("vm", "echo old >f")
    start = field(1, "vm") + field(2, "f")
    for method, body in [("UploadFileStream", frame(start + field(3, 9) + field(4, "new"))),
                         ("UploadFileStream", frame(start + field(3, 2) + field(4, "new"))),
                         ("FsWrite", frame(start + field(5, "new")) + frame(b"x", size=9))]:
        assert server.web(method, body)[0] == INVALID
        assert server.hutch.inside("vm", "cat f") == "old\n"
    assert server.web("FsWrite", frame(start + field(5, "new")))[0] == OK
    assert server.hutch.inside("vm", "cat f") == "new"


def test_silent_and_stuck_clients_hold_up_nobody(serve):
    server = serve()
    create(server, "vm")
    before = server.holds()
    held = [socket.create_connection((server.host, server.port)) for _ in range(200)]
    for connection, start in zip(held, [b"POST / HT", b"PRI * HTTP/2.0\r\n", b""] * 99):
        connection.sendall(start)
    held += [begin_exec(server, "vm", "touch up; head -c 4G /dev/zero") for _ in range(3)]
    eventually(lambda: has_file(server, "vm", "up"), "the flood has begun")

    assert server.sdk("""
        const stuck = machines.streamExec('vm', { command: 'sleep 600' });
        for (let i = 0; i < 20; i++) stuck.write(Buffer.alloc(1 << 20));
        const { stdout } = await machines.exec('vm', { command: 'echo served' });
        stuck.close();
        return stdout;""") == "served\n"
    if not SANITIZED:
        with open(f"/proc/{server.process.pid}/status") as status:
            assert next(int(line.split()[1]) for line in status if "VmHWM" in line) < 100 << 10
    for connection in held:
        connection.close()
    server.settles(before, calls=5)


def leave_room_for_64():
    resource.setrlimit(resource.RLIMIT_NOFILE, (64 * 8, 64 * 8))


def over_http2(server, script):
    """The JSON of what an async function's body returns. Its `post` leaves the body open."""
    return json.loads(server.node("--input-type=module", "-e", f"""
        import {{ once }} from 'node:events';
        import http2 from 'node:http2';
        const connect = () => http2.connect(process.env.BOXD_BASE_URL).on('error', () => {{}});
        const post = (session, path, headers) =>
            session.request({{ ':method': 'POST', ':path': path, ...headers }});
        const grpc = {{ 'content-type': 'application/grpc', authorization: 'Bearer {server.key}' }};
        console.log(JSON.stringify(await (async () => {{ {script} }})()));
        process.exit();"""))


def test_connections_whose_calls_have_ended_make_way(serve):
    assert over_http2(serve(preexec_fn=leave_room_for_64), f"""
        const statuses = [];
        while (statuses.length < 70) {{
            const call = post(connect(), '{SERVICE}Whoami', grpc).resume().end(Buffer.alloc(5));
            statuses.push((await once(call, 'trailers'))[0]['grpc-status']);
        }}
        return statuses;""") == ["0"] * 70


def test_few_requests_of_a_connection_may_wait_with_no_key(serve):
    assert over_http2(serve(), """
        const session = connect();
        const calls = Array.from({ length: 9 }, () => post(session, '/api/v1/auth/token'));
        const replies = calls.map(async (call) => (await once(call, 'response'))[0][':status']);
        await Promise.race(replies);
        for (const call of calls) call.on('error', () => {}).end('[');
        return (await Promise.all(replies)).sort();""") == [400] * 8 + [429]


def test_a_stop_waits_for_a_reply_that_its_client_is_slow_to_take(serve):
    server = serve("--grace", "10m")
    create(server, "vm")
    body = frame(field(5, "vm") + field(4, "head -c 100000 /dev/zero"))
    size, status = over_http2(server, f"""
        const call = post(connect(), '{SERVICE}Exec', grpc).end(Buffer.from('{body.hex()}', 'hex'));
        const trailers = once(call, 'trailers');
        call.session.settings({{ initialWindowSize: 40000 }});
        await once(call, 'response');
        process.kill({server.process.pid});
        await new Promise((resolve) => setTimeout(resolve, 500));
        let size = 0;
        for await (const chunk of call) size += chunk.length;
        return [size, (await trailers)[0]['grpc-status']];""")
    assert size > 100000 and status == "0"
    assert server.process.wait(PATIENCE) == 0


def test_200_clients_leave_nothing_behind(serve, tmp_path):
    server = serve("--max-machines", "200")
    server.node("load.mjs", 2, 0)
    before = server.holds()
    clients, seconds = load()
    rounds = int(server.node("load.mjs", clients, seconds))
    server.settles(before, calls=2 * clients)

    calls = server.events("call")
    assert {call["status"] for call in calls} == {"ok"}
    ids = [call["machine"] for call in calls if call["method"] == "DestroyVm"]
    assert len(set(ids)) == rounds + 2
    eventually(lambda: not [*tmp_path.glob("served/machines/*"), *tmp_path.glob("served/trash/*")],
               "any spare boxes have ended")
    assert not leftovers(tmp_path / "served", ids[-1])


def visit(server, name, trusted):
    port = int(server.started["previews"].rsplit(":", 1)[1])
    return ssl.create_default_context(cafile=trusted).wrap_socket(
        socket.create_connection(("127.0.0.1", port), PATIENCE), server_hostname=name)


def fetch(connection):
    connection.sendall(f"GET / HTTP/1.1\r\nHost: {connection.server_hostname}\r\n\r\n".encode())
    response = http.client.HTTPResponse(connection)
    response.begin()
    response.read()
    return str(response.status)


def fetch_preview(server, name, trusted):
    with visit(server, name, trusted) as connection:
        return fetch(connection)


def start_site(server, *command):
    server.sdk(f"await machines.create({{ name: 'vm', cmd: {json.dumps(command)} }});")
    return server, "vm.localhost", server.started["authority"]


def test_a_visitor_in_use_outlasts_silent_ones_that_came_later(serve):
    site = start_site(serve(preexec_fn=leave_room_for_64), "python3", "-c", """if True:
        from http.server import *
        SimpleHTTPRequestHandler.protocol_version = "HTTP/1.1"
        ThreadingHTTPServer(("", 8000), SimpleHTTPRequestHandler).serve_forever()""")
    eventually(lambda: fetch_preview(*site) == "200", "the site is up")
    with visit(*site) as live:
        silent = [visit(*site) for _ in range(60)]
        assert fetch(live) == "200"
        silent += [visit(*site) for _ in range(10)]
        assert (fetch(live), silent[0].recv(1)) == ("200", b"")
    for connection in silent:
        connection.close()


def test_a_visitor_that_leaves_a_machine_that_never_reads_is_let_go(serve):
    server = serve()
    site = start_site(server, "python3", "-c", """if True:
        import signal, socket
        listener = socket.create_server(("", 8000))
        open("up", "w")
        signal.pause()""")
    eventually(lambda: has_file(server, "vm", "up"), "the site is up")
    before = server.holds()
    with visit(*site) as connection, pytest.raises(TimeoutError):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        connection.sendall(b"PUT / HTTP/1.1\r\nHost: vm.localhost\r\n"
                           b"Content-Length: 999999999\r\n\r\n")
        connection.settimeout(1)
        for _ in range(900):
            connection.sendall(bytes(1 << 20))
    server.settles(before, calls=1)


def test_previews_use_a_supplied_certificate_and_zone(serve, tmp_path):
    pem, key = certificate(tmp_path, "zone", "DNS:*.boxes.test")
    server = serve("--zone", "Boxes.Test.:443", "--preview-cert", pem, "--preview-key", key)
    assert server.sdk("return (await machines.create({ name: 'vm' })).access.url") \
        == "https://vm.boxes.test"
    assert fetch_preview(server, "vm.boxes.test", pem) == "502"
    assert fetch_preview(server, "x.boxes.test", pem) == "404"
    assert "authority" not in server.started


def test_its_own_authority_lasts_and_vouches_only_for_the_zone(serve, tmp_path):
    first = serve()
    trusted = tmp_path / "trusted.pem"
    os.rename(first.started["authority"], trusted)
    first.stop()
    server = serve(key=first.key)
    server.hutch.ok("create", "--name", "own")
    assert fetch_preview(server, "own.localhost", trusted) == "404"
    with pytest.raises(ssl.SSLCertVerificationError):
        fetch_preview(server, "bank.test", trusted)
    text = subprocess.check_output(["openssl", "x509", "-in", trusted, "-noout", "-ext",
                                    "nameConstraints"], text=True)
    assert text.split()[3:6] == ["critical", "Permitted:", "DNS:localhost"]


@pytest.mark.parametrize("flags, words", [
    (["--listen", "nowhere"], "is not an address"),
    (["--zone", "a b"], "cannot be a zone"),
    (["--zone", "a:0"], "cannot be a zone"),
    (["--ports", "9-1"], "not a range of ports"),
    (["--tls-cert", __file__], "both a certificate and its key"),
])
def test_a_bad_flag_is_named(hutch, flags, words):
    done = hutch("serve", "--listen", "0", *flags)
    assert (done.returncode, done.stdout) == (2, "") and words in done.stderr


def test_the_unit_is_one_that_systemd_accepts(hutch, tmp_path):
    unit = tmp_path / "hutch-serve.service"
    text = (SOURCE / "dist" / unit.name).read_text()
    unit.write_text(text.replace("=hutch serve", "=/bin/true serve"))
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert done.returncode == 0 and unit.name not in done.stderr, done.stderr
