"""Quick reads take turns. Threads that all want Python's lock at once are each slower, and served in no order."""

from collections.abc import AsyncIterator

from fastapi import Depends, Request

READERS_AT_ONCE = 2


async def _take_turn(request: Request) -> AsyncIterator[None]:
    async with request.app.state.turns:
        yield


# The turn ends before the response is sent, so that a slow client holds up no one.
IN_TURN = [Depends(_take_turn, scope="function")]
