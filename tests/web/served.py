"""`pycondor web` as a process, and a plain client for it."""

import http.client
import json
import subprocess
from urllib.parse import urlencode

from prometheus_client.parser import text_string_to_metric_families

from tests.pool.harness import PATIENCE_S, until


class Web:
    def __init__(self, node, *words):
        self.process = subprocess.Popen(
            node._command("pycondor", "web", "-listen", "0", *words),
            env=node._environment(),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.said = self.process.stdout.readline()
        assert "is at http://127.0.0.1:" in self.said, self.said + self.stop()
        self.url = self.said.split()[-1]
        self.port = int(self.url.strip("/").rpartition(":")[2])
        self.token = (node.home / "web-token").read_text().strip()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        said = self.stop()
        assert self.process.returncode == 0
        assert self.token not in said and "Traceback" not in said, said

    def stop(self):
        self.process.terminate()
        return self.said + self.process.communicate(timeout=PATIENCE_S)[0]

    def request(self, path, method="GET", *, source="127.0.0.1", **headers):
        """With the token, unless there are other headers."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, PATIENCE_S, (source, 0))
        try:
            connection.request(method, path, headers=headers or {"Authorization": f"Bearer {self.token}"})
            response = connection.getresponse()
            response.text = response.read().decode()
            return response
        finally:
            connection.close()

    def page(self, name, /, **query):
        return json.loads(self.request(f"/api/{name}?{urlencode(query)}").text)

    def jobs(self, **query):
        return until(lambda: self.page("jobs", **query).get("page", {}).get("value"))

    def metrics(self):
        """By the name after `pycondor_`, and then the labels' values in the order of their names."""
        return {
            (
                sample.name.removeprefix("pycondor_"),
                *(value for _, value in sorted(sample.labels.items())),
            ): sample.value
            for family in text_string_to_metric_families(self.request("/metrics").text)
            for sample in family.samples
        }
