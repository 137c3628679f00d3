"""This system's calls on files, their permissions and their servers. Import them from the package."""

import sys

from ...config.paths import long_path as long_path
from ...config.paths import plain_path as plain_path
from .modes import is_refusal as is_refusal
from .modes import mode_under_default_acl as mode_under_default_acl
from .modes import unless_refused as unless_refused

if sys.platform == "win32":
    from . import windows_files as _files
    from . import windows_permissions as _permissions
    from . import windows_servers as _servers
    from .windows_drives import folder_for as folder_for
else:
    from . import linux_files as _files
    from . import linux_permissions as _permissions
    from . import linux_servers as _servers
    from .linux import folder_for as folder_for

copy_part = _files.copy_part
is_link = _files.is_link
lock = _files.lock
mode_to_keep = _files.mode_to_keep
mode_to_send = _files.mode_to_send
move_onto = _files.move_onto
open_promptly = _files.open_promptly
own_umask = _files.own_umask
remove_tree = _files.remove_tree
replace = _files.replace
start_writing = _files.start_writing
stored_bytes = _files.stored_bytes
sync = _files.sync

create_folder = _permissions.create_folder
create_private_folder = _permissions.create_private_folder
hand_down_like = _permissions.hand_down_like
has_default_acl = _permissions.has_default_acl
is_open_to_others = _permissions.is_open_to_others
make_private = _permissions.make_private
set_mode = _permissions.set_mode

file_server_of = _servers.file_server_of
has_file_servers = _servers.has_file_servers
