"""Administering nodes, tokens, users and settings."""

from typing import TYPE_CHECKING

__all__ = ["central", "control", "credentials", "doctor", "logs", "machines", "priorities", "tokens", "users"]

if TYPE_CHECKING:
    from . import central, control, credentials, doctor, logs, machines, priorities, tokens, users
else:

    def __getattr__(name):
        # On demand, so that a command pays only for what it uses.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        return import_module(f".{name}", __name__)
