"""Accounts, the audit log, sites, runs and their ledgers."""

from typing import Any

from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column, DateTime, Float, ForeignKey, Integer, String, UniqueConstraint

revision = "1"
down_revision = None

Time = DateTime(timezone=True)


def required(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


def optional(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind) for name in names]


def ledger(name: str, *columns: Column[Any]) -> None:
    op.create_table(
        name,
        Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("run", String, ForeignKey("storedrun.id"), nullable=False),
        *required(BigInteger, "number"),
        *required(Time, "time"),
        *required(Integer, "round"),
        *required(String, "site"),
        *columns,
        UniqueConstraint("run", "number", "site"),
    )
    for paged in (["run", "id"], ["site", "id"], ["run", "site", "id"]):
        op.create_index(None, name, paged)


def upgrade() -> None:
    op.create_table(
        "account",
        Column("name", String, primary_key=True),
        *required(String, "role"),
        *optional(String, "site", "password_hash"),
        *required(Boolean, "disabled"),
        *required(Time, "created"),
    )
    op.create_table(
        "credential",
        Column("id", String, primary_key=True),
        Column("digest", String, nullable=False, unique=True),
        Column("user", String, ForeignKey("account.name"), nullable=False, index=True),
        *required(Boolean, "session"),
        *required(String, "label"),
        *required(Time, "created"),
        *optional(Time, "expires", "revoked"),
    )
    op.create_table(
        "event",
        Column("number", Integer, primary_key=True, autoincrement=False),
        *required(Time, "time"),
        *required(String, "actor", "address", "action", "subject", "detail", "hash"),
    )
    head = op.create_table(
        "audithead", Column("id", Integer, primary_key=True), *required(Integer, "length"), *required(String, "hash")
    )
    op.bulk_insert(head, [{"id": 1, "length": 0, "hash": ""}])
    op.create_table(
        "knownsite",
        Column("name", String, primary_key=True),
        *required(Time, "last_seen"),
        *optional(JSON, "datasets"),
        *optional(Time, "certificate_expires"),
        *optional(String, "version"),
    )
    op.create_table(
        "storedrun",
        Column("number", Integer, primary_key=True),
        Column("id", String, nullable=False, unique=True),
        Column("submitted_by", String, ForeignKey("account.name"), nullable=False),
        Column("status", String, nullable=False, index=True),
        *required(String, "study_hash", "request_digest", "detail", "ledger_head"),
        *optional(String, "idempotency_key", "wanted"),
        *required(Time, "submitted"),
        *optional(Time, "ended"),
        *required(BigInteger, "ledger_length", "ledger_offset"),
        *required(Integer, "revision"),
        *required(JSON, "study", "invited", "jobs", "refusals", "tally"),
        UniqueConstraint("submitted_by", "idempotency_key"),
    )
    op.create_table(
        "standing",
        Column("run", String, ForeignKey("storedrun.id"), primary_key=True),
        Column("site", String, primary_key=True, index=True),
        *required(JSON, "tally", "curves"),
    )
    ledger(
        "communication",
        *required(String, "task"),
        *required(BigInteger, "up", "down", "up_uncompressed", "down_uncompressed", "up_payload", "down_payload"),
    )
    ledger(
        "contribution",
        *required(Integer, "version", "staleness"),
        *required(Float, "weight"),
        *optional(Integer, "size"),
        *optional(Float, "quality", "agreement", "loss"),
    )
    ledger(
        "fairness",
        *required(String, "metric"),
        *optional(Float, "score", "contribution", "gain", "spread", "correlation"),
    )
    ledger("privacy", *required(String, "unit"), *required(Float, "epsilon", "delta", "noise"))
    ledger("trouble", *required(String, "outcome", "cause"))
