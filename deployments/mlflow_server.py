"""MLflow's server on a socket that the parent has bound: `python -m ... FD ARTIFACT_ROOT`.

`mlflow server` has no setting that refuses the pages of another port on this machine.
"""

import json
import os
import sys

from flask import Response, request
from mlflow.server.constants import ARTIFACT_ROOT_ENV_VAR, BACKEND_STORE_URI_ENV_VAR

from trainshed.deployments.same_origin import serve
from trainshed.tracking.versions import HIDDEN_PREFIX, stored_key

TABLE_OF_VERSIONS = "/ajax-api/2.0/mlflow/model-versions/search"  # Only the UI asks under /ajax-api.


def hide_internal_tags(response: Response) -> Response:
    """Remove trainshed's internal tags from the UI's table of versions.

    The UI hides tags that begin with `mlflow.` on its other pages, but gives each a line in this table.
    """
    if request.path == TABLE_OF_VERSIONS and response.status_code == 200:
        found = json.loads(response.get_data())
        for version in found.get("model_versions", []):
            tags = version.get("tags", [])
            version["tags"] = [
                tag for tag in tags if not stored_key(tag["key"]).startswith(f"{HIDDEN_PREFIX}trainshed.")
            ]
        response.set_data(json.dumps(found))
    return response


if __name__ == "__main__":
    listener, os.environ[ARTIFACT_ROOT_ENV_VAR] = sys.argv[1:]
    # The URI is not an argument, since that would show its password to every user of the machine.
    os.environ[BACKEND_STORE_URI_ENV_VAR] = os.environ["MLFLOW_BACKEND_STORE_URI"]

    from mlflow.server import app as flask_app
    from mlflow.server.fastapi_app import app

    flask_app.after_request(hide_internal_tags)
    serve(app, int(listener))
