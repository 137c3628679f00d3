"""A Docker registry on loopback, with one image."""

import contextlib
import gzip
import hashlib
import io
import json
import platform
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_KIND = "application/vnd.docker."
_MANIFEST = f"{_KIND}distribution.manifest.v2+json"


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


@contextlib.contextmanager
def registry(tree, settings):
    """Gives the image's name."""
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        tar.add(tree, ".")
    layer = gzip.compress(archive.getvalue(), 1)
    config = {"os": "linux", "architecture": {"x86_64": "amd64"}.get(platform.machine(), "arm64")}
    config |= {"config": settings, "rootfs": {"type": "layers", "diff_ids": [_digest(archive.getvalue())]}}
    config = json.dumps(config).encode()

    def described(kind, data):
        return {"mediaType": _KIND + kind, "size": len(data), "digest": _digest(data)}

    manifest = {
        "schemaVersion": 2,
        "mediaType": _MANIFEST,
        "config": described("container.image.v1+json", config),
    }
    manifest = json.dumps(manifest | {"layers": [described("image.rootfs.diff.tar.gzip", layer)]}).encode()
    served = {"": b"{}", "1": manifest} | {_digest(data): data for data in (manifest, config, layer)}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            data = served.get(self.path.rpartition("/")[2])
            self.send_response(404 if data is None else 200)
            self.send_header("Content-Type", _MANIFEST)
            self.send_header("Content-Length", str(len(data or b"")))
            self.send_header("Docker-Content-Digest", _digest(data or b""))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(data or b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}/lab/tool:1"
        finally:
            server.shutdown()
