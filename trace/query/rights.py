"""What a user's statement may do. SQLite asks as it compiles, and all that is not listed here is refused."""

import sqlite3

_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_RECURSIVE, sqlite3.SQLITE_READ)
_DESCRIBING = ("table_info", "table_xinfo", "table_list", "index_list", "index_info", "index_xinfo", "foreign_key_list")
# Given a value, some of these would set it.
_ASKING = ("user_version", "application_id", "page_count", "page_size", "function_list", "compile_options")
_LOADING_CODE = ("load_extension", "fts3_tokenizer")


class Rights:
    """An authorizer, which remembers what it was asked."""

    def __init__(self) -> None:
        self.read: set[str] = set()  # tables and views
        self.refused = False

    def __call__(self, action: int, first: str | None, second: str | None, _db: str | None, view: str | None) -> int:
        subject, detail = (first or "").lower(), (second or "").lower()
        if action in _READING:
            self.read |= {subject, (view or "").lower()}
        allowed = {
            sqlite3.SQLITE_FUNCTION: detail not in _LOADING_CODE,
            sqlite3.SQLITE_PRAGMA: subject in _DESCRIBING or (subject in _ASKING and second is None),
            # SQLite asks this as it declares `json_each`, and itself refuses a statement that means it.
            sqlite3.SQLITE_UPDATE: subject == "sqlite_master",
        }.get(action, action in _READING)
        self.refused |= not allowed
        return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY
