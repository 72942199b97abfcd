"""Limits how many quick reads run at once. Threads that compete for the GIL are each slower, and finish in no order."""

from collections.abc import AsyncIterator

from fastapi import Depends, Request

READERS_AT_ONCE = 2


async def _hold_slot(request: Request) -> AsyncIterator[None]:
    async with request.app.state.reader_slots:
        yield


# The slot is freed before the response is sent, so that a slow client delays no other.
LIMIT_CONCURRENCY = [Depends(_hold_slot, scope="function")]
