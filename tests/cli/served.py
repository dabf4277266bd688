"""What the tests of the gateway and of reflection v1 share."""

import http.client
import json
import subprocess

from harness import BUILD, PATIENCE, SOURCE

RUNTIME = BUILD / "tests" / "programs-runtime"
APP = SOURCE / "tests" / "fixtures" / "genkit"
PLAIN = ("--isolate", "none", "--")
SECRET = "s3cret"


class Server:
    def __init__(self, url, process):
        self.url, self.process = url, process
        self.port = int(url.rsplit(":", 1)[1])

    def open(self, path, body=None, secret=SECRET, **headers):
        """Sends a request, and returns the connection."""
        headers = {"Content-Type": "application/json",
                   **({"X-Genkit-Reflection-Secret": secret} if secret else {}),
                   **{name.replace("_", "-"): value for name, value in headers.items()}}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        connection.request("GET" if body is None else "POST", path, headers=headers,
                           body=json.dumps(body) if isinstance(body, dict) else body)
        return connection

    def ask(self, *request, **options):
        """The status and the text of a response."""
        connection = self.open(*request, **options)
        try:
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def flow(self, name, data=None, **headers):
        status, text = self.ask(f"/{name}", {"data": data}, **headers)
        assert status == 200, text
        return json.loads(text)["result"]


def start_gateway(hutch, *words, env=None, **options):
    process = hutch.start("gateway", "--listen", "0", "--ready-timeout", "4m", *words,
                          env={"HUTCH_GATEWAY_SECRET": SECRET, **(env or {})}, **options)
    url = process.stdout.readline().strip()
    assert url, process.stderr.read()
    return Server(url, process)


def certificate(folder, name, names="IP:127.0.0.1", is_authority=True):
    """The paths of a new self-signed certificate and of its key."""
    constraints = [] if is_authority else ["-addext", "basicConstraints=critical,CA:FALSE"]
    paths = folder / f"{name}.pem", folder / f"{name}.key"
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                    "ec_paramgen_curve:P-256", "-nodes", "-subj", f"/CN={name}", "-addext",
                    f"subjectAltName={names}", *constraints, "-out", paths[0], "-keyout", paths[1]],
                   check=True, capture_output=True)
    return paths
