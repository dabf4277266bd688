"""Writes images in the formats that hutch imports, and reads what it exports."""

import gzip
import hashlib
import io
import json
import platform
import stat
import tarfile
from pathlib import Path
from typing import NamedTuple

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
MEDIA = "application/vnd.oci.image."
MOMENT = 981158400


def entry(name, data=b"", **members):
    info = tarfile.TarInfo(name)
    data = data.encode() if isinstance(data, str) else data
    for key, value in {"size": len(data), "mtime": MOMENT, **members}.items():
        setattr(info, key, value)
    return info, data


def folder(name, **members):
    return entry(name, **{"type": tarfile.DIRTYPE, "mode": 0o755, **members})


def symlink(name, target):
    return entry(name, type=tarfile.SYMTYPE, linkname=str(target))


def hard_link(name, target):
    return entry(name, type=tarfile.LNKTYPE, linkname=str(target))


def tar(*entries):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for info, data in entries:
            archive.addfile(info, io.BytesIO(data))
    return out.getvalue()


BUSYBOX = entry("bin/busybox", Path("/bin/busybox").read_bytes(), mode=0o755)
# A first layer with a shell, and two users.
BASE = tar(
    BUSYBOX,
    *(symlink(f"bin/{name}", "busybox") for name in "sh cat find id ls sort stat true".split()),
    entry("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1234:2345::/home/app:/bin/sh\n"),
    entry("etc/group", "root:x:0:\napp:x:2345:\n"))


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def blob_path(layout, name):
    return layout / "blobs" / name.replace(":", "/")


def put_blob(layout, kind, data):
    data = data if isinstance(data, bytes) else json.dumps(data).encode()
    path = blob_path(layout, digest(data))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return {"mediaType": MEDIA + kind, "digest": digest(data), "size": len(data)}


def put_image(layout, layers, architecture=ARCHITECTURE, claims=None, **settings):
    """Returns the descriptor of its manifest. A forged one `claims` to have other layers."""
    config = {"os": "linux", "architecture": architecture, "config": settings,
              "rootfs": {"type": "layers", "diff_ids": list(map(digest, claims or layers))}}
    return put_blob(layout, "manifest.v1+json", {
        "schemaVersion": 2,
        "config": put_blob(layout, "config.v1+json", config),
        "layers": [put_blob(layout, "layer.v1.tar+gzip", packed(layer)) for layer in layers]})


def packed(layer):
    return gzip.compress(layer, 1, mtime=0)


def put_index(layout, *descriptors):
    (layout / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    (layout / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": descriptors}))
    return layout


def write(layout, *layers, **settings):
    """Makes the folder `layout` an OCI layout of one image."""
    return put_index(layout, put_image(layout, layers, **settings))


class File(NamedTuple):
    mode: int
    owner: tuple
    content: str = ""  # a digest, or a symlink's target
    attributes: dict = {}


def read_layer(stream):
    kinds = {tarfile.DIRTYPE: stat.S_IFDIR, tarfile.SYMTYPE: stat.S_IFLNK,
             tarfile.FIFOTYPE: stat.S_IFIFO, tarfile.REGTYPE: stat.S_IFREG}
    files = {}
    with tarfile.open(fileobj=stream) as layer:
        for info in layer:
            assert info.name not in files
            files[info.name] = files[info.linkname] if info.islnk() else File(
                kinds[info.type] | info.mode, (info.uid, info.gid),
                digest(layer.extractfile(info).read()) if info.isreg() else info.linkname,
                {key.removeprefix("SCHILY.xattr."): value for key, value in info.pax_headers.items()
                 if key.startswith("SCHILY.xattr.")})
    return files


def read_archive(path):
    """The settings and the files of an OCI archive of one layer."""
    with tarfile.open(path) as archive:
        def blob(descriptor):
            return archive.extractfile("blobs/" + descriptor["digest"].replace(":", "/"))
        manifest = json.load(blob(*json.load(archive.extractfile("index.json"))["manifests"]))
        return json.load(blob(manifest["config"]))["config"], read_layer(blob(*manifest["layers"]))
