"""Starts MONAI Label's endpoints on 127.0.0.1, for this machine's own programs only."""

import argparse
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from uqrecon.errors import InputError
from uqrecon.resources import BUNDLES

HOST = "127.0.0.1"


def make_server() -> Any:
    """Without CORS, and without the proxy, logs, training and slide endpoints, which this app has no use for."""
    from fastapi import FastAPI, Request
    from fastapi.middleware.trustedhost import TrustedHostMiddleware
    from fastapi.responses import JSONResponse
    from monailabel.endpoints import activelearning, datastore, infer, info, scoring, session
    from monailabel.interfaces.exception import MONAILabelException
    from monailabel.interfaces.utils.app import app_instance

    app_instance().server_mode(True)
    server = FastAPI(title="uqrecon", docs_url=None, redoc_url=None)
    for endpoint in (info, infer, activelearning, scoring, datastore, session):
        server.include_router(endpoint.router)
    for kind in (InputError, MONAILabelException):
        server.add_exception_handler(
            kind, lambda _, error: JSONResponse({"detail": getattr(error, "msg", str(error))}, 400)
        )

    @server.middleware("http")
    async def refuse_web_pages(request: Request, proceed: Callable[[Request], Awaitable[Any]]) -> Any:
        """A page in a browser can post to any port on this machine, even without CORS."""
        if "origin" in request.headers or request.headers.get("sec-fetch-site", "none") != "none":
            return JSONResponse({"detail": "requests from web pages are refused"}, 403)
        return await proceed(request)

    server.add_middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"])
    return server


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m uqrecon.label", description=__doc__)
    parser.add_argument("studies", type=Path, help="a folder of scans or measurements, or an output folder")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--checkpoint", type=Path, help="instead of the shipped models")
    parser.add_argument("--segmenter", type=Path, help="a model.pt from train_segmentation")
    parser.add_argument("--modality", choices=["ct", "mri"])
    options = parser.parse_args()
    if options.segmenter and not options.segmenter.is_file():
        parser.error(f"{options.segmenter}: no such file")
    paths = {name: str(path.resolve()) for name in ("checkpoint", "segmenter") if (path := getattr(options, name))}
    with tempfile.TemporaryDirectory(prefix="uqrecon-label-") as private:
        (uploads := Path(private) / "uploads").mkdir()
        tempfile.tempdir = str(uploads)
        os.environ |= {
            "MONAI_LABEL_APP_DIR": str(
                shutil.copytree(BUNDLES / "label_app", Path(private) / "app")
            ),  # it writes there
            "MONAI_LABEL_STUDIES": str(options.studies.resolve()),
            "MONAI_LABEL_APP_CONF": json.dumps(paths | {"modality": options.modality}),
            "MONAI_LABEL_SESSION_PATH": str(uploads / "sessions"),
            "MONAI_LABEL_AUTO_UPDATE_SCORING": "false",
        }
        # MONAI Label reads its settings as it is imported.
        import uvicorn

        from uqrecon.errors import report_briefly

        report_briefly()
        logging.basicConfig(format="%(message)s")
        uvicorn.run(make_server(), host=HOST, port=options.port)


main()
