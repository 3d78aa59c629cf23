"""General-purpose helpers: errors, validation, parsing, files, progress and threads."""

from farkle_env._utils.broadcast import Broadcast
from farkle_env._utils.errors import (
    AgentError,
    FarkleError,
    IllegalMoveError,
    create_missing_extra_error,
    format_unknown_name,
    validate_choice,
    validate_format_version,
    validate_integer,
)
from farkle_env._utils.files import TEMPORARY_FILE_PATTERN, expand_user_path, open_atomically, write_atomically
from farkle_env._utils.parsing import build_unique_dict, coerce_integer, parse_integer, parse_integer_list, parse_json
from farkle_env._utils.progress import ProgressCallback, escape_control_characters, print_notice, track_progress
from farkle_env._utils.settings import (
    ParsedInteger,
    Settings,
    create_choice_validator,
    normalize_name,
    parse_yaml,
    read_yaml,
)
from farkle_env._utils.threads import MAX_THREADS, map_concurrently, map_unordered
