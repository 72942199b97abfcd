"""The parameters of every list."""

from typing import Annotated

from fastapi import Query

PAGE_ROWS = 50
"""In a list on the dashboard."""

Cursor = Annotated[int | None, Query(ge=0, lt=2**63, description="The `next` of the page before.")]
NumberCursor = Annotated[int | None, Query(ge=0, lt=2**31, description="The `next` of the page before.")]
Limit = Annotated[int, Query(ge=1, le=1000)]
