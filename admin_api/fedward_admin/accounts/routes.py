"""Users and API tokens."""

from typing import Annotated

from fastapi import APIRouter, Path

from fedward_admin.accounts import users
from fedward_admin.accounts.access import Admin, AdminOrAuditor, Anyone
from fedward_admin.schemas import IssuedToken, NewToken, NewUser, Page, Token, User, UserChange, UserName
from fedward_admin.service import TheService

router = APIRouter(tags=["accounts"])
TokenId = Annotated[str, Path(pattern=r"^[0-9a-f]{12}$")]


@router.get("/users")
def list_users(caller: AdminOrAuditor, service: TheService) -> Page[User]:
    return Page(items=users.list_users(service.database), next=None)


@router.post("/users", status_code=201)
def add_user(caller: Admin, service: TheService, new: NewUser) -> User:
    return users.add_user(service.database, caller, new)


@router.patch("/users/{name}")
def change_user(caller: Admin, service: TheService, name: UserName, change: UserChange) -> User:
    """A user is disabled and never removed, as the audit log names them."""
    return users.change_user(service.database, caller, name, change)


@router.get("/tokens")
def list_tokens(caller: Anyone, service: TheService) -> Page[Token]:
    return Page(items=users.list_tokens(service.database, caller), next=None)


@router.post("/tokens", status_code=201)
def create_token(caller: Anyone, service: TheService, new: NewToken) -> IssuedToken:
    return users.issue_token(service.database, caller, new)


@router.delete("/tokens/{token}")
def revoke_token(caller: Anyone, service: TheService, token: TokenId) -> Token:
    return users.revoke_token(service.database, caller, token)
