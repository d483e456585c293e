"""Whether the store works. On a full disk it still reads, so only a write can tell."""

from idleness.controller.repository import Repository, Transaction
from idleness.durations import SECOND
from idleness.records.queries import Total

_PROBES = "probes"
_PROOF_LASTS = 5 * SECOND


async def check_store(repo: Repository) -> None:
    """Raises `StoreError`. It writes only if no other write has lately shown that it could."""

    async def probe(tx: Transaction) -> None:
        if repo.wrote_at is None or abs(tx.now - repo.wrote_at) >= _PROOF_LASTS:
            await tx.get_if_readable(Total, _PROBES)
            tx.overwrite(Total(_PROBES))

    await repo.store.get(Total, "")
    await repo.change(f"/{_PROBES}", probe)
