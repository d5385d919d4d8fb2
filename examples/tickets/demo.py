"""Runs the tickets through `recloser run`, against stand-in services on loopback. Arguments are passed on."""

import base64
import json
import os
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from standardwebhooks import Webhook

HERE = Path(__file__).parent
SECRET = "whsec_" + base64.b64encode(os.urandom(24)).decode()
TICKETS = {
    "T-1": "I was charged twice on my last invoice.",
    "T-2": "The app shows an error when I log in.",
    "T-3": "Do you have an office in Lisbon?",
}
KEYWORDS = {"invoice": "billing", "error": "technical"}

asked_before = set()
notified = {}


class StandIns(BaseHTTPRequestHandler):
    def do_GET(self):
        """A helpdesk that fails the first request for each ticket."""
        ticket = self.path.rpartition("/")[2]
        if ticket not in asked_before:
            asked_before.add(ticket)
            return self.reply(503, {"error": "try again"})
        return self.reply(200, {"id": ticket, "text": TICKETS[ticket]}) if ticket in TICKETS else self.reply(404, {})

    def do_POST(self):
        data = self.rfile.read(int(self.headers["content-length"]))
        self.reply(200, self.webhook(data) if self.path == "/webhook" else self.model(data))

    def model(self, data):
        """Not a model: it looks for keywords, and answers in the shape of a chat completion."""
        text = json.loads(data)["messages"][-1]["content"]
        team = next((team for word, team in KEYWORDS.items() if word in text), "other")
        return {"choices": [{"message": {"content": json.dumps({"team": team})}, "finish_reason": "stop"}]}

    def webhook(self, data):
        """A receiver should do both of these: verify the signature, and act once for each key."""
        notified.setdefault(self.headers["idempotency-key"], Webhook(SECRET).verify(data, dict(self.headers)))
        return {}

    def reply(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


def main():
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIns) as server, tempfile.TemporaryDirectory() as data:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        env = {"MODEL_URL": f"{url}/v1", "MODEL": "small"} | os.environ
        env |= {"HELPDESK_URL": url, "WEBHOOK_URL": f"{url}/webhook", "WEBHOOK_SECRET": SECRET}
        command = ["run", HERE / "tickets.ndjson", "--conf", HERE / "conf", "--data", data, *sys.argv[1:]]
        status = subprocess.call([sys.executable, "-m", "recloser", *command], env=env)
    print(f"The webhook verified {len(notified)} notification(s).", file=sys.stderr)
    return status


if __name__ == "__main__":
    sys.exit(main())
