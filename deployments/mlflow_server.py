"""MLflow's server on a socket that the parent has bound: `python -m ... FD ARTIFACT_ROOT`.

`mlflow server` has no setting that refuses the pages of another port on this machine.
"""

import os
import sys

from mlflow.server.constants import ARTIFACT_ROOT_ENV_VAR, BACKEND_STORE_URI_ENV_VAR

from trainshed.deployments.same_origin import serve

if __name__ == "__main__":
    listener, os.environ[ARTIFACT_ROOT_ENV_VAR] = sys.argv[1:]
    # Not an argument, which would show its password to every user of the machine.
    os.environ[BACKEND_STORE_URI_ENV_VAR] = os.environ["MLFLOW_BACKEND_STORE_URI"]

    from mlflow.server.fastapi_app import app

    serve(app, int(listener))
