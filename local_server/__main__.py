"""`python -m local_server [MODEL]` serves a model on loopback until it is interrupted."""

import argparse
import signal
import sys
import time

from local_server import EngineError
from local_server.models import REPOSITORIES
from local_server.server import serve

parser = argparse.ArgumentParser(prog="python -m local_server", description="Serve a small model with llama-server.")
parser.add_argument("model", nargs="?", default="360m", choices=REPOSITORIES)
parser.add_argument("--port", type=int, default=8080)
parser.add_argument("--threads", type=int, default=1)
arguments = parser.parse_args()

signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that `kill` stops the server too
try:
    with serve(arguments.model, port=arguments.port, threads=arguments.threads) as server:
        print(f"Serving {arguments.model} at {server.url}/v1. Stop it with Ctrl-C.", flush=True)
        while True:
            time.sleep(3600)
except KeyboardInterrupt:
    pass
except EngineError as error:
    sys.exit(str(error))
