"""The Prefect server of one `tandem run`. Its arguments are the workspace and a listening socket.

Prefect would start one by itself, but only once it is imported and asked, which doubles the wait.
"""

import gc
import signal
import socket
import sys
from pathlib import Path

from tandem.nights.server import starting


def main(root: Path, listening: socket.socket) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # if stopped early, it prints no traceback
    gc.disable()  # until it serves: the search for cycles is a good part of its start
    import uvicorn
    from prefect.server.api.server import create_app

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            with starting(root):
                await super().startup(sockets)
                if not self.started:
                    sys.exit(1)
            gc.freeze()
            gc.enable()

    app = create_app(ephemeral=True, final=True)
    Server(uvicorn.Config(app, log_level="error", lifespan="on")).run([listening])


if __name__ == "__main__":
    main(Path(sys.argv[1]), socket.socket(fileno=int(sys.argv[2])))
