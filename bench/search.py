"""Recall and latency of a search section against exact search, with and without a filter.

The vectors are synthetic, since embedding this many texts would take most of the run: points from 1,000
overlapping clusters in 48 dimensions, projected to 384 with noise added. Questions are new points from the
same clusters. The truth is computed with numpy; the peer is a bare HNSW query on the same index.
"""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from pgvector.psycopg import register_vector

from bench.report import main
from tests.support.postgres import Databases, connect, scratch_server
from tests.support.projects import live, write_project

DIMENSIONS, LATENT_DIMENSIONS, CLUSTERS = 384, 48, 1_000
PERCENTS = (100, 20, 1)
FILES = {
    "onemoment.toml": """
[sources.bank]
url = "${UNSET_SOURCE_URL}"
tables = ["cases"]
[search.cases]
table = "bank.cases"
vector = "embedding"
[contexts.near]
params = { to = "vector", percent = "integer" }
sql = "near.sql"
""",
    "near.sql": """
-- section: hits search cases for :to top 10
SELECT id FROM bank.cases WHERE lot < :percent;
""",
}
BARE = """
    SELECT k1 FROM onemoment_search.cases__vectors WHERE model = '{model}' AND k1 %% 100 < %s
    ORDER BY embedding::vector(384) <#> %s LIMIT 10
"""
HAS_HNSW = "SELECT FROM pg_indexes WHERE starts_with(indexname, 'cases__hnsw')"


def make_vectors(count: int) -> np.ndarray:
    chance = np.random.default_rng(1)
    centres = chance.standard_normal((CLUSTERS, LATENT_DIMENSIONS), dtype=np.float32)
    latent = centres[chance.integers(CLUSTERS, size=count)]
    latent += chance.standard_normal(latent.shape, dtype=np.float32)
    vectors = latent @ chance.standard_normal((LATENT_DIMENSIONS, DIMENSIONS), dtype=np.float32)
    vectors += 2 * chance.standard_normal(vectors.shape, dtype=np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def load(url: str, vectors: np.ndarray) -> None:
    with connect(url) as store:
        store.execute("CREATE EXTENSION vector; CREATE TABLE cases (id int, lot int, embedding vector(384))")
        register_vector(store)
        with store.cursor().copy("COPY cases FROM STDIN (FORMAT binary)") as copy:
            copy.set_types(["int4", "int4", "vector"])
            for n, vector in enumerate(vectors):
                copy.write_row([n, n % 100, vector])
        store.execute("ALTER TABLE cases ADD PRIMARY KEY (id); CREATE INDEX ON cases (lot)")
        store.execute("VACUUM ANALYZE cases")


async def measure(databases: Databases, folder: Path, rows: int, asked: int) -> dict:
    vectors, questions = np.split(make_vectors(rows + asked), [rows])
    url = databases.store()
    load(url, vectors)
    started = time.perf_counter()
    async with live(databases, write_project(folder, FILES), urls=(url, url)) as cases:
        while not cases.store(HAS_HNSW):
            await asyncio.sleep(1)
        result = {"vectors": rows, "questions": asked, "indexing_s": round(time.perf_counter() - started)}
        with connect(url) as store:
            register_vector(store)
            store.execute("VACUUM ANALYZE")
            store.execute("SET enable_sort = off")
            [(model,)] = store.execute("SELECT model ->> 'id' FROM onemoment.search_indexes")

            async def section(question: np.ndarray, percent: int) -> list[int]:
                found = await cases.read("near", {"to": question.tolist(), "percent": percent}, now=False)
                return [int(hit["id"]) for hit in found["sections"]["hits"]]

            async def bare_hnsw(question: np.ndarray, percent: int) -> list[int]:
                return [key for (key,) in store.execute(BARE.format(model=model), [percent, question])]

            scores = questions @ vectors.T
            result["filters"] = []
            for percent in PERCENTS:
                passing = np.flatnonzero(np.arange(rows) % 100 < percent)
                truths = passing[np.argsort(-scores[:, passing])[:, :10]]
                for search in (section, bare_hnsw):
                    measured = await recall(search, percent, questions, truths)
                    result["filters"].append({"percent": percent, "by": search.__name__} | measured)
    return result


async def recall(search, percent: int, questions: np.ndarray, truths: np.ndarray) -> dict:
    times_ms, right, counts = [], [], []
    for question, truth in zip(questions, truths, strict=True):
        started = time.perf_counter()
        hits = await search(question, percent)
        times_ms.append((time.perf_counter() - started) * 1000)
        right.append(len(set(hits) & set(truth.tolist())))
        counts.append(len(hits))
    return {
        "recall_at_10": round(statistics.mean(right) / 10, 4),
        "fewest_hits": min(counts),
        "p50_ms": round(statistics.median(times_ms), 2),
    }


def run(quick: bool) -> dict:
    with (
        scratch_server(shared_buffers="2GB", max_wal_size="4GB") as server,
        Databases(server) as databases,
        tempfile.TemporaryDirectory() as folder,
    ):
        rows, asked = (10_000, 50) if quick else (200_000, 200)
        return asyncio.run(measure(databases, Path(folder), rows, asked))


if __name__ == "__main__":
    main("search", run)
