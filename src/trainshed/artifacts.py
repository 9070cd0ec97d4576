"""Tables that MLflow's UI shows as tables."""

import json
from pathlib import Path
from typing import Any

TABLE_SUFFIX = ".table.json"


def write_table(report: Path, name: str, rows: list[dict[str, Any]]) -> None:
    table = {"columns": list(rows[0]), "data": [list(row.values()) for row in rows]}
    (report / f"{name}{TABLE_SUFFIX}").write_text(json.dumps(table))
