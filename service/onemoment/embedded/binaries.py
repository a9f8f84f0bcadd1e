"""Fetches conda-forge's PostgreSQL and pgvector into a cache folder."""

import asyncio
import fcntl
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from onemoment.errors import OnemomentError


def home() -> Path:
    """Where programs and embedded data live. Root's own home is closed to the server's user."""
    if chosen := os.environ.get("ONEMOMENT_HOME"):
        return Path(chosen).absolute()
    if os.geteuid() == 0:
        return Path("/var/lib/onemoment")
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "onemoment"


def postgres_bin(major: int | None = None) -> Path:
    """The folder of PostgreSQL's programs: of that major version, or the newest with pgvector."""
    if major is not None:
        newest = home() / "programs" / "postgresql"
        if any(newest.glob(f"conda-meta/postgresql-{major}.*.json")):
            return conda_prefix("postgresql", ["postgresql", "pgvector"]) / "bin"
        return conda_prefix(f"postgresql-{major}", [f"postgresql {major}.*", "pgvector"]) / "bin"
    return conda_prefix("postgresql", ["postgresql >=15", "pgvector"]) / "bin"


def conda_prefix(name: str, specs: list[str]) -> Path:
    """Install the packages once, in place: their files hold the prefix, so it cannot be renamed."""
    prefix = home() / "programs" / name
    finished = prefix / ".installed"
    if finished.exists():
        return prefix
    mask = os.umask(0o022)  # The server may run as another user.
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with (prefix.parent / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not finished.exists():
                print(f"Fetching {', '.join(specs)} from conda-forge (once) ...", file=sys.stderr)
                shutil.rmtree(prefix, ignore_errors=True)
                with ThreadPoolExecutor(1) as thread:  # The caller may have a running event loop.
                    thread.submit(lambda: asyncio.run(_install(specs, prefix))).result()
                finished.touch()
    except Exception as error:
        raise OnemomentError(
            "download_failed",
            f"Could not install {', '.join(specs)} into {prefix}: {error}",
            "Check the network and that folder (ONEMOMENT_HOME moves it), "
            "or set ONEMOMENT_STORE_URL to a PostgreSQL server of your own.",
            status=503,
        ) from error
    finally:
        os.umask(mask)
    return prefix


async def _install(specs: list[str], prefix: Path) -> None:
    import rattler

    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, target_prefix=prefix, show_progress=False)
