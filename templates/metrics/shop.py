import os
from http.server import BaseHTTPRequestHandler, HTTPServer

VERSION, SITE = os.environ["VERSION"], os.environ["SITE"]
answers = {200: 0, 500: 0}


class Shop(BaseHTTPRequestHandler):
    def do_GET(self):
        status, body = 200, ""
        if self.path == "/metrics":
            for code, count in answers.items():
                body += f'shop_requests_total{{site="{SITE}",version="{VERSION}",code="{code}"}} {count}\n'
        elif self.path != "/health":
            status = 500 if VERSION.startswith("bad") else 200
            answers[status] += 1
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *args):
        pass


HTTPServer((os.environ["NOMAD_IP_http"], int(os.environ["NOMAD_PORT_http"])), Shop).serve_forever()  # noqa: SIM112
