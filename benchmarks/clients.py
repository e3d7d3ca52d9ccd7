"""Common HTTP clients decide and reward with their default settings, directly and behind nginx.

It needs Java, Node.js, curl, nginx and `openapi-python-client`. All traffic is on loopback.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
from serving import start

import sacb

# isort: split
from postgres import free_port, program, wait_for_port

TOKEN, ADMIN = "decide", {"Authorization": "Bearer admin"}
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{
    access_log off; client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path unused; uwsgi_temp_path unused; scgi_temp_path unused;
    server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {url}; }} }}
}}
"""
# Each is given the URL, and then pairs of a route and a body.
JAVA = """
import java.net.URI;
import java.net.http.*;

public class Call {
    public static void main(String[] words) throws Exception {
        HttpClient client = HttpClient.newHttpClient();
        for (int at = 1; at < words.length; at += 2) {
            HttpRequest request = HttpRequest.newBuilder(URI.create(words[0] + words[at]))
                .headers("Content-Type", "application/json", "Authorization", "Bearer decide")
                .POST(HttpRequest.BodyPublishers.ofString(words[at + 1])).build();
            System.out.println(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
        }
    }
}
"""
NODE = """
const [url, ...words] = process.argv.slice(2);
const headers = { "Content-Type": "application/json", Authorization: "Bearer decide" };
for (let at = 0; at < words.length; at += 2)
  console.log(await (await fetch(url + words[at], { method: "POST", headers, body: words[at + 1] })).text());
"""
GENERATED = """
import json, sys
from sacb_client import AuthenticatedClient, models
from sacb_client.api.either_token import decide, reward

client = AuthenticatedClient(sys.argv[1], token="decide")
made = decide.sync(client=client, body=models.DecideOne.from_dict(json.loads(sys.argv[3])))
print(made.arm, reward.sync(client=client, body=models.Reward(id=made.id, reward=1)).count)
"""


def run(folder, *command):
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL, timeout=120)


def clients(folder, url, calls):
    """By name, a function that makes the calls."""
    words = [word for route, body in calls for word in (route, json.dumps(body))]
    curl = ["curl", "-sf", "--http2", "-H", f"Authorization: Bearer {TOKEN}", "--json"]
    headers = {"Authorization": f"Bearer {TOKEN}"}
    return {
        "Java": lambda: run(folder, "java", "Call.java", url, *words),
        "Node": lambda: run(folder, "node", "call.mjs", url, *words),
        "curl": lambda: [run(folder, *curl, json.dumps(body), url + route) for route, body in calls],
        "httpx": lambda: [httpx.post(url + route, json=body, headers=headers) for route, body in calls],
        "generated": lambda: run(folder, sys.executable, "generated.py", url, *words),
    }


def try_all(folder, url, port, generator):
    files = {"Call.java": JAVA, "call.mjs": NODE, "generated.py": GENERATED}
    files["openapi.json"] = httpx.get(f"{url}/openapi.json", headers=ADMIN, timeout=120).text
    for name, text in files.items():
        (folder / name).write_text(text)
    run(folder, generator, "generate", "--path", "openapi.json", "--meta", "none", "--fail-on-warning")
    # The client was generated before this arm was there.
    httpx.post(f"{url}/add-arm", json={"name": "later"}, headers=ADMIN).raise_for_status()
    for way, base in {"directly": url, "behind nginx": f"http://127.0.0.1:{port}"}.items():
        for name in clients(folder, base, []):
            question = {"context": {"age": 41}, "eligible": ["later"], "id": (id := f"{name} {way}")}
            clients(folder, base, [("/decide", question), ("/reward", {"id": id, "reward": 1})])[name]()
            with sacb.Bandit.open(folder / "s.db", read_only=True) as bandit:
                rows = bandit.history().query("id == @id")[["arm", "reward"]].to_numpy().tolist()
            print(f"{id}: {'right' if rows == [['later', 1]] else 'WRONG'}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--generator", default="openapi-python-client", help="where that program is")
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), free_port()
        sacb.Bandit.create(folder / "s.db", ["a", "b"], {"age": "number"}, silence="ignore").close()
        server, url = start(folder / "s.db", SACB_TOKEN=TOKEN, SACB_ADMIN_TOKEN="admin")
        (folder / "nginx.conf").write_text(NGINX.format(port=port, url=url))
        with server, subprocess.Popen([program("nginx"), "-p", folder, "-c", "nginx.conf"]) as nginx:
            try:
                wait_for_port(port, 10)
                try_all(folder, url, port, parser.parse_args().generator)
            finally:
                nginx.terminate()
                server.terminate()
