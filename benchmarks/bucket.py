"""What `download` costs on a bucket: the first time, unchanged, after a few changes, and after a SIGKILL.

    python benchmarks/bucket.py s3://BUCKET/EMPTY_FOLDER [--files 10000]

It fills that folder. Set AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and, for your own server, AWS_ENDPOINT_URL.
"""

import argparse
import multiprocessing
import os
import shutil
import tempfile
import time
from collections import Counter
from datetime import timedelta
from pathlib import Path
from typing import Any

from s3fs import S3FileSystem

from trainshed.cache.gc import collect
from trainshed.data.images.settings import Data
from trainshed.runtime.task import Job
from trainshed.tasks.download import download

FILE_BYTES = 20_000
requests: Counter[str] = Counter()


def count_requests() -> None:
    call = S3FileSystem._call_s3

    async def counted(files: S3FileSystem, method: str, *arguments: Any, **options: Any) -> Any:
        requests[method] += 1
        return await call(files, method, *arguments, **options)

    S3FileSystem._call_s3 = counted


def run_download(data: Data) -> None:
    entry = download.entry(data)
    if entry.read() is None:
        with entry.staging() as out:
            download.function(Job(out, entry.checkpoints, None, None), data)
            entry.commit(out, {})


def measure(case: str, data: Data, home: Path) -> None:
    requests.clear()
    started = time.monotonic()
    run_download(data)
    seconds = time.monotonic() - started
    sizes = {file.stat().st_ino: file.stat().st_size for file in home.rglob("*") if file.is_file()}
    pages, objects = requests["list_objects_v2"], requests["get_object"]
    print(
        f"{case:<28}{seconds:6.1f} s {pages:4} pages {objects:6} downloads "
        f"{requests.total() - pages - objects:3} others {sum(sizes.values()) / 1e6:6.0f} MB cached",
        flush=True,
    )


def kill_half_way(data: Data, home: Path, files: int) -> int:
    """Return how many objects had arrived."""
    child = multiprocessing.get_context("spawn").Process(target=run_download, args=(data,))
    child.start()
    while child.is_alive() and len(list(home.glob("cache/objects/*/files/*"))) < files / 2:
        time.sleep(1)
    child.kill()
    child.join()
    return len(list(home.glob("cache/objects/*/files/*")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("address")
    parser.add_argument("--files", type=int, default=10_000)
    options = parser.parse_args()
    data, store = Data(source=options.address), S3FileSystem(use_listings_cache=False)
    if store.find(data.source):
        raise SystemExit(f"{data.source} is not empty.")
    names = [f"{data.source}/class{number % 10}/{number}.jpg" for number in range(options.files + 10)]

    def upload(some: list[str]) -> None:
        store.pipe({name: os.urandom(FILE_BYTES) for name in some}, batch_size=16)

    upload(names[: options.files])
    count_requests()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TRAINSHED_HOME"] = str(home := Path(scratch))
        measure("first run", data, home)
        measure("unchanged", data, home)
        first = download.entry(data).folder
        upload(names[:10] + names[-10:])
        store.rm(names[10:20])
        measure("10 new, 10 edited, 10 gone", data, home)
        measure("unchanged", data, home)
        shutil.rmtree(first)  # As gc does in time. It changes the shared files' ctime.
        measure("unchanged, first one freed", data, home)
        collect(timedelta(0), None, dry_run=False)
        measure(f"killed after {kill_half_way(data, home, options.files)}", data, home)


if __name__ == "__main__":
    main()
