"""What differs between Linux and Windows in this layer, for daemons and clients alike."""

import sys

from ...config.paths import long_path, plain_path
from .modes import is_refusal, mode_under_default_acl, unless_refused

if sys.platform == "win32":
    from .windows import DETACHED, connect_locally, enable_escapes, own_account, own_person, python_command
    from .windows_drives import folder_for
    from .windows_files import (
        copy_part,
        is_link,
        lock,
        mode_to_keep,
        mode_to_send,
        move_onto,
        open_promptly,
        own_umask,
        remove_tree,
        replace,
        start_writing,
        stored_bytes,
        sync,
    )
    from .windows_permissions import (
        create_folder,
        create_private_folder,
        hand_down_like,
        has_default_acl,
        is_open_to_others,
        make_private,
        set_mode,
    )
    from .windows_servers import file_server_of, has_file_servers
else:
    from .linux import (
        DETACHED,
        connect_locally,
        enable_escapes,
        folder_for,
        own_account,
        own_person,
        python_command,
    )
    from .linux_files import (
        copy_part,
        is_link,
        lock,
        mode_to_keep,
        mode_to_send,
        move_onto,
        open_promptly,
        own_umask,
        remove_tree,
        replace,
        start_writing,
        stored_bytes,
        sync,
    )
    from .linux_permissions import (
        create_folder,
        create_private_folder,
        hand_down_like,
        has_default_acl,
        is_open_to_others,
        make_private,
        set_mode,
    )
    from .linux_servers import file_server_of, has_file_servers

__all__ = [
    "DETACHED",
    "connect_locally",
    "copy_part",
    "create_folder",
    "create_private_folder",
    "enable_escapes",
    "file_server_of",
    "folder_for",
    "hand_down_like",
    "has_default_acl",
    "has_file_servers",
    "is_link",
    "is_open_to_others",
    "is_refusal",
    "lock",
    "long_path",
    "make_private",
    "mode_to_keep",
    "mode_to_send",
    "mode_under_default_acl",
    "move_onto",
    "open_promptly",
    "own_account",
    "own_person",
    "own_umask",
    "plain_path",
    "python_command",
    "remove_tree",
    "replace",
    "set_mode",
    "start_writing",
    "stored_bytes",
    "sync",
    "unless_refused",
]
